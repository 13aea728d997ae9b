package test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cohort/session/trial/replay"
	"cohort/session/trial/report"
	"cohort/test/rig"
)

// replay runs `cohort replay app`, and returns its results by group and name.
func (u tester) replay(status int, args ...string) map[string]report.Result {
	u.T.Helper()
	var outcome replay.Outcome
	result := u.Try(append([]string{"replay", "app", "--json"}, args...)...)
	if err := json.Unmarshal([]byte(result.Stdout), &outcome); err != nil || result.Status != status {
		u.T.Fatalf("status %d, want %d: %v\n%s%s", result.Status, status, err, result.Stdout, result.Stderr)
	}
	results := map[string]report.Result{}
	for _, r := range outcome.Results {
		results[r.Group+" "+r.Name] = r
	}
	return results
}

func wantResults(t *testing.T, got map[string]report.Result, want map[string]report.Status) {
	t.Helper()
	for name, status := range want {
		if got[name].Status != status || len(got) != len(want) {
			t.Fatalf("want %v, got %+v", want, got)
		}
	}
}

func (u tester) recording() string {
	data, _ := os.ReadFile(filepath.Join(u.Home, "workspaces", "recordings", "app.jsonl")) // There may be none.
	return string(data)
}

func TestReplay(t *testing.T) {
	t.Parallel()
	replayOn(t, "container")
}

func replayOn(t *testing.T, backend string) {
	u := newTester(t)
	u.Run("up", u.Project("app", "notes", "one\n"), "--agent", "careful", "--backend", backend)
	pane := u.Run("pane", "new", "app", "--", "bash", "--norc")
	typeLine := func(line, awaited string) {
		u.Run("pane", "send", pane, line, "Enter")
		u.WaitPane(pane, awaited)
	}
	u.Steps(
		rig.Step{Name: "nothing is recorded before a snapshot", Run: func(t *testing.T) {
			typeLine("echo early-$((1+1))", "early-2")
			u.Sh("app", "echo early >>notes")
			rig.Equal(t, "the recording", u.recording(), "")
			u.Run("snapshot", "app", "start")
			rig.Contains(t, u.Try("replay", "app", "--from", "start").Stderr, "has had no command")
		}},
		rig.Step{Name: "the same input gives the same run", Run: func(t *testing.T) {
			u.Sh("app", "echo two >>notes; curl -s http://same.test/")
			u.Run("agent", "ask", "app", "Read `notes`")
			typeLine("echo three >>notes; echo typed-$((2+1))", "typed-3")
			wantResults(t, u.replay(0, "--from", "start", "--strict"), map[string]report.Status{
				"output command-1": report.Pass, "output prompt-2": report.Pass, "output pane-" + pane: report.Pass, "files all": report.Pass, "egress all": report.Pass,
			})
		}},
		rig.Step{Name: "another prompt", Run: func(t *testing.T) {
			got := u.replay(0, "--from", "start", "--prompt", "Do `echo other | tee new`")
			wantResults(t, got, map[string]report.Status{
				"output prompt-1": report.Warn, "files new": report.Warn, "files notes": report.Warn, "egress deny GET same.test:80/": report.Warn,
			})
			rig.Contains(t, got["output prompt-1"].Detail, "-two\n+other\n")
			rig.Contains(t, got["files notes"].Detail, " early\n-two\n-three")
		}},
		rig.Step{Name: "chance shows, and a password is not kept", Run: func(t *testing.T) {
			u.Run("snapshot", "app", "middle")
			typeLine("echo $SRANDOM | tee dice; read -sp Pass$((3+1)): word; echo got-${#word}", "Pass4:")
			typeLine("swordfish", "got-9")
			u.Pipe("swordfish", "exec", "app", "--", "wc", "-c")
			wantResults(t, u.replay(1, "--from", "middle"), map[string]report.Status{
				"output pane-" + pane: report.Unchecked, "output command-3": report.Unchecked, "files dice": report.Warn, "egress all": report.Pass,
			})
			var inputs []struct{ Input []byte }
			u.JSON(&inputs, "replay", "app", "--from", "middle", "--list")
			if all := fmt.Sprintf("%s", inputs); !strings.Contains(all, "tee dice") || strings.Contains(all+u.recording(), "swordfish") {
				t.Errorf("the recording has %s", all)
			}
			rig.Equal(t, "the sandboxes", len(u.Sandboxes()), 1)
		}},
		rig.Step{Name: "what a restore undid is left out", Run: func(t *testing.T) {
			u.Run("restore", "app", "start")
			u.Sh("app", "echo again >>notes")
			wantResults(t, u.replay(0, "--from", "start", "--strict"), map[string]report.Status{"output command-1": report.Pass, "files all": report.Pass, "egress all": report.Pass})
			rig.Contains(t, u.Try("replay", "app", "--from", "middle").Stderr, "does not come from that snapshot")
		}},
		rig.Step{Name: "all, and off", Run: func(t *testing.T) {
			u.Write(filepath.Join(u.Home, "config.toml"), "record = \"all\"\n[sandbox]\nmemory = \"512MiB\"\n")
			u.Run("snapshot", "app", "late")
			u.Pipe("piped", "exec", "app", "--", "tee", "piped")
			wantResults(t, u.replay(0, "--from", "late", "--strict"), map[string]report.Status{"output command-1": report.Pass, "files all": report.Pass, "egress all": report.Pass})

			u.Write(filepath.Join(u.Home, "config.toml"), "record = \"off\"\n")
			u.Run("snapshot", "app", "unrecorded")
			u.Sh("app", "true")
			rig.Equal(t, "the recording", u.recording(), "")
			rig.Contains(t, u.Try("replay", "app", "--from", "late").Stderr, "nothing was recorded")
		}},
		rig.Step{Name: "it is deleted on request, and with its sandbox", Run: func(t *testing.T) {
			u.Write(filepath.Join(u.Home, "config.toml"), "")
			for _, command := range [][]string{{"replay", "app", "--forget"}, {"rm", "app", "--yes"}} {
				u.Run("snapshot", "app", "before-"+command[0])
				rig.Contains(t, u.recording(), "before-"+command[0])
				u.Run(command...)
				rig.Equal(t, "the recording", u.recording(), "")
			}
		}},
	)
}
