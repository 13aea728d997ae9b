package test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"cohort/test/rig"
)

var (
	example      = regexp.MustCompile("(?ms)^```(sh|toml)\n(.*?)^```$")
	examplePath  = regexp.MustCompile(`^# ~/(\S+)`)
	promisedText = regexp.MustCompile(`# → (.*)`)
)

// runExamples follows a page of the manual. It saves each toml block as the file that its
// first line names, and runs each sh block, whose output must have what follows each "# →".
// Blocks of other kinds need a person or the outside world.
func runExamples(u *rig.User, page string) {
	t := u.T
	// Containers stand in for VMs, which take longer and change nothing here.
	u.Write(filepath.Join(u.Home, "config.toml"), "[sandbox]\nbackend = \"container\"\n")
	text, err := os.ReadFile(filepath.Join("..", "docs", page))
	rig.Must(t, err)
	promises := 0
	for _, block := range example.FindAllStringSubmatch(string(text), -1) {
		kind, body := block[1], block[2]
		if kind == "toml" {
			path := filepath.Join(u.Dir, examplePath.FindStringSubmatch(body)[1])
			if filepath.Base(path) == "config.toml" {
				path, body = filepath.Join(u.Home, "config.toml"), body+"[sandbox]\nbackend = \"container\"\n"
			}
			u.Write(path, body)
			continue
		}
		out, err := u.Command("bash", "-e", "-o", "pipefail", "-c", body).CombinedOutput()
		if err != nil {
			t.Fatalf("%s\n%v:\n%s", body, err, out)
		}
		for _, promise := range promisedText.FindAllStringSubmatch(body, -1) {
			rig.Contains(t, string(out), strings.Split(promise[1], " … ")...)
			promises++
		}
	}
	if promises == 0 {
		t.Fatalf("%s has no example to check", page)
	}
}

func TestGettingStarted(t *testing.T) {
	t.Parallel()
	runExamples(rig.NewUser(t), "getting-started.md")
}

func TestRemoteManual(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	u.Host("PATH=" + rig.Bin(t) + ":" + os.Getenv("PATH"))
	u.Project("api", "README.md", "")
	runExamples(u, "remote.md")
}
