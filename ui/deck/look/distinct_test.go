package look

import (
	"fmt"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"
)

func TestDistinctKeepsWhatDiffers(t *testing.T) {
	for names, want := range map[string]string{
		"documentation-site":                                "documentation…",
		"api api-fix-the-flaky-k3x9":                        "api api-fix-the-f…",
		"api-fix-the-flaky-k3x9-1 api-fix-the-flaky-k3x9-2": "api-fix-the…-1 api-fix-the…-2",
		"shop-fix-the-login-k3x9 shop-fix-the-search-a1b2":  "shop-f…-login… shop-…-search…",
		"documentation-site documentation-site-2":           "documentation… documentati…-2",
		"frontend-of-the-shop backend-of-the-shop":          "frontend-of-t… backend-of-th…",
		"倉庫の在庫を数える-1 倉庫の在庫を数える-2":                           "倉庫の在庫…-1 倉庫の在庫…-2",
	} {
		var got []string
		for name := range strings.FieldsSeq(names) {
			got = append(got, Distinct(name, strings.Fields(names), 14))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s became %q, want %q", names, got, want)
		}
	}
}

func TestTwoGroupsOfTasksStayApartAtAnyUsefulWidth(t *testing.T) {
	names := []string{"api"}
	for i := range 16 {
		names = append(names, fmt.Sprint("api-fix-the-flaky-k3x9-", i+1), fmt.Sprint("api-fix-the-flaky-p7q2-", i+1))
	}
	for width := range 30 {
		seen := map[string]string{}
		for _, name := range names {
			short := Distinct(name, names, width)
			if ansi.StringWidth(short) > width || width >= 9 && seen[short] != "" {
				t.Fatalf("in %d columns %s is %q, after %q", width, name, short, seen[short])
			}
			seen[short] = name
		}
	}
}
