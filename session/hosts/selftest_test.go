package hosts

import (
	"fmt"
	"strings"
	"testing"
)

func TestAReportHoldsNothingPrivate(t *testing.T) {
	t.Setenv("HOME", "/home/private")
	d := Diagnosis{
		Backends: []BackendCheck{{Reason: "cannot fetch http://private:p@ss@proxy.test/a into /home/private/.cache"}},
		Problems: []string{`config.toml:3: token = "private`},
	}
	d.removePrivate()
	if got := fmt.Sprintf("%#v", d); strings.Contains(got, "private") || !strings.Contains(got, "http://proxy.test/a into ~/.cache") || len(d.Problems) != 1 {
		t.Errorf("got %s", got)
	}
}
