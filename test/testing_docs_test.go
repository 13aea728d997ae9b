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
	namedBlock   = regexp.MustCompile("(?s)`([\\w.]+)`:\n\n```\\w+\n(.*?)```")
	consoleBlock = regexp.MustCompile("(?s)```console\n\\$ (.*?)```")
)

// TestTestingPage saves the page's files and runs its commands. Each line of
// output that it shows must come, in that order.
func TestTestingPage(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/testing.md")
	rig.Must(t, err)
	u := newTester(t)
	rig.Must(t, os.Rename(filepath.Join(u.Home, "agents", "obedient.toml"), filepath.Join(u.Home, "agents", "claude.toml")))
	dir := u.Project("docs")
	for _, file := range namedBlock.FindAllStringSubmatch(string(page), -1) {
		u.Write(filepath.Join(dir, file[1]), file[2])
	}
	blocks := consoleBlock.FindAllStringSubmatch(string(page), -1)
	rig.Equal(t, "the number of examples", len(blocks), 4)
	for _, block := range blocks {
		for example := range strings.SplitSeq(block[1], "\n$ ") {
			line, shown, _ := strings.Cut(example, "\n")
			cmd := u.Command("sh", "-c", line)
			cmd.Dir = dir
			out, err := cmd.CombinedOutput()
			rest, found := string(out), err == nil
			for _, want := range strings.Split(shown, "\n") {
				if found && want != "" && want != "…" {
					_, rest, found = strings.Cut(rest, want+"\n")
				}
			}
			if !found {
				t.Fatalf("%s: %v\n%s\nbut the page shows:\n%s", line, err, out, shown)
			}
		}
	}

	adapter := u.Command("python3", "-B", "-c", `from cohort_agent import CohortAgent
agent = CohortAgent("shop")
agent("--first")
print(agent("`+"`curl -s http://a.test/b` `sed -n $= $HOME/.reader`"+`"))
agent.close()`)
	adapter.Dir = "../examples/proofagent"
	out, err := adapter.CombinedOutput()
	rig.Contains(t, string(out), `2', 'tools_called'`, `'host': 'a.test', 'port': 80, 'path': '/b'}, 'result': 'deny'`)
	rig.Must(t, err)
}
