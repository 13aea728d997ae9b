package config

import (
	"strings"
	"testing"
	"time"

	"cohort/vm/problem"
)

func TestClusterSettings(t *testing.T) {
	user, err := ParseUser(t.TempDir(), []byte(`host = "kube:team/main/agents"
[kube."team/main"]
storage_class = "fast"
abandon_after = "10m"
[kube."team/main/tests"]
gvisor = "sandboxed"
`))
	if err != nil {
		t.Fatal(err)
	}
	if got := user.ClusterSettings(user.Host); got.StorageClass != "fast" || got.AbandonAfter != 10*time.Minute {
		t.Errorf("the context's settings are %+v", got)
	}
	if got := user.ClusterSettings("kube:team/main/tests"); got.StorageClass != "" || got.RuntimeClasses["gvisor"] != "sandboxed" {
		t.Errorf("the namespace's settings are %+v", got)
	}
	for text, want := range map[string]string{
		`host = "kube:"`:                      "not a cluster's name",
		`[kube."kube:prod"]`:                  `Write [kube."prod"]`,
		"[kube.prod]\nabandon_after = \"1s\"": "config.toml:2",
		"[kube.prod]\ntolerate = [\"\"]":      "every taint",
		"[kube.prod]\nstorageclass = \"a\"":   "storage_class",
	} {
		if _, err := ParseUser(t.TempDir(), []byte(text)); !strings.Contains(problem.Text(err), want) {
			t.Errorf("%s: got %q, want %q", text, problem.Text(err), want)
		}
	}
	if _, err := Parse("cohort.toml", []byte("[kube.prod]\nkvm = \"none\"")); !strings.Contains(problem.Text(err), "a project cannot") {
		t.Errorf("in a project: %v", err)
	}
}
