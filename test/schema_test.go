package test

import (
	"os"
	"path/filepath"
	"testing"

	"cohort/test/rig"
)

func TestCheckedOutput(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	pydantic, err := filepath.Abs("../session/trial/schema/testdata/review.schema.json")
	rig.Must(t, err)
	good, err := os.ReadFile(filepath.Join(filepath.Dir(pydantic), "review.json"))
	rig.Must(t, err)
	project := u.Project("job", "good.json", string(good), "remote.json", `{"$ref": "https://schemas.test/a.json"}`)
	run := func(schema, script string) rig.Result {
		return u.Try("run", project, "--backend", "container", "--schema", schema, "--", "sh", "-c", script)
	}
	refused := func(result rig.Result, status int, cause string) {
		t.Helper()
		rig.Equal(t, "what is released", rig.Result{Stdout: result.Stdout, Status: result.Status}, rig.Result{Status: status})
		rig.Contains(t, result.Stderr, cause)
	}

	refused(run(filepath.Join(project, "remote.json"), "true"), 1, "remote.json: the schema refers to")
	refused(run("", "echo 1"), 1, "cannot read the schema")
	if _, err := os.Stat(u.Home); err == nil {
		t.Error("a daemon was started for a bad schema")
	}
	result := run(pydantic, "cat good.json; echo a note >&2")
	rig.Equal(t, "a good run", rig.Result{Stdout: result.Stdout, Status: result.Status}, rig.Result{Stdout: string(good)})
	rig.Contains(t, result.Stderr, "a note\n")
	refused(run(pydantic, "sed s/high/grave/ good.json"), 1, "at /findings/0/severity: value must be one of")
	refused(run(pydantic, "cat good.json; exit 3"), 3, "was not released")
	refused(run(pydantic, "head -c 50M /dev/zero"), 1, "larger than 4 MiB")
	rig.Equal(t, "the sandboxes left", len(u.Sandboxes()), 0)
}
