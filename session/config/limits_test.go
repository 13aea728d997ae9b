package config

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"cohort/vm/egress"
	"cohort/vm/problem"
)

func TestWaysOutAreMarked(t *testing.T) {
	changes := Changes(Manifest{}, manifest(t, `
		[[egress.allow]]
		host = "a.test"
		[[egress.allow]]
		host = "bank.test"
		inspect = false
		[[credential]]
		secret = "a"
		env = "A"
		hosts = ["a.test"]
		other_credentials = true`))
	var marked []string
	for _, change := range changes[:2] {
		wantEqual(t, change.WayOut, true)
		marked = append(marked, change.Text)
	}
	wantEqual(t, strings.Join(marked, "\n"), "allow bank.test, with its TLS unread (inspect = false)\nlet other credentials than yours reach a.test (other_credentials)")
	wantEqual(t, slices.ContainsFunc(changes[2:], func(c Change) bool { return c.WayOut }), false)
}

func TestDroppingALimitNeedsConsent(t *testing.T) {
	const whole = "[[egress.allow]]\nhost = 'a.test'\n"
	wantEqual(t, AppliesUnasked(Changes(manifest(t, whole+whole+"refs = ['cohort/**']"), manifest(t, whole))), false)
}

func TestBadLimitsNameTheirLine(t *testing.T) {
	for lines, want := range map[string]string{
		"refs = []":                         "refs is an empty list",
		"refs = ['a b']":                    "not a pattern for branches",
		"tools = ['get_[']":                 "not a pattern for tools",
		"repositories = ['https://a/b/c']":  "owner/name",
		"inspect = false\npaths = ['/a/*']": "sees no request",
	} {
		_, err := Parse(ProjectFile, []byte("[[egress.allow]]\nhost = 'a.test'\n"+lines))
		if text := problem.Text(err); !strings.Contains(text, want) || !strings.Contains(text, ":3") {
			t.Errorf("%s: got %v, want %q on line 3", lines, err, want)
		}
	}
}

func TestGrantsOfToolsAndOfUnreadHostsStandBesideOthers(t *testing.T) {
	dir := t.TempDir()
	for _, grant := range []Grant{{Inspect: new(false)}, {}, {Tool: "a"}, {Tool: "b"}, {Tool: "a", Verdict: egress.Deny}} {
		if grant.Host = "a.test"; grant.Verdict == "" {
			grant.Verdict = egress.Allow
		}
		must(AddGrant(dir, grant, now))
	}
	rules := must(LoadGrants(dir)).rules("", now)
	wantEqual(t, fmt.Sprint(rules.Allow, rules.Deny), "[a.test unread a.test a.test tools b] [a.test tools a]")
	wantEqual(t, rules.Allow[2].Extends, true)
}

func TestATrustedModelPresetLosesItsFiles(t *testing.T) {
	text := base64.StdEncoding.EncodeToString([]byte("[egress]\npresets = ['anthropic']"))
	var trusted Manifest
	if err := json.Unmarshal([]byte(`{"version": 1, "text": "`+text+`", "presets": {"anthropic": {"allow": [{"host": "api.anthropic.com", "ports": [443]}]}}}`), &trusted); err != nil {
		t.Fatal(err)
	}
	policy := compile(Merge(User{}, Grants{}, t.TempDir(), trusted, now))
	for path, want := range map[string]egress.Verdict{"messages": egress.Allow, "files": egress.Deny} {
		wantEqual(t, must(policy.Check("", "POST", "api.anthropic.com/v1/"+path, now)).Verdict, want)
	}
}
