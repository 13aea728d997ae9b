package notify

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEachKindOfChangeIsReported(t *testing.T) {
	for _, Polls = range []bool{true, false} {
		for script, want := range map[string]string{
			"touch new":                              "new",
			"printf b >file":                         "file",
			"printf b >file; touch -r sub/same file": "file",
			"chmod +x file":                          "file",
			"rm file":                                "file",
			"mv sub other":                           "sub",
			"mv sub ../old; mkdir sub":               "sub",
			"rm -r ../watched":                       ".",
		} {
			dir := filepath.Join(t.TempDir(), "watched")
			sh := func(script string) { check(t, exec.Command("sh", "-ec", "cd $0; "+script, dir).Run()) }
			check(t, os.Mkdir(dir, 0o700))
			sh("mkdir sub; printf a >file; touch -r file sub/same")
			w, err := New()
			check(t, err)
			check(t, w.Add(dir))
			t.Log(Polls, script)
			sh(script)
			for event := range w.Events {
				if event.Name == filepath.Join(dir, want) {
					break
				}
			}
			check(t, w.Close())
		}
	}
}

// watchTree returns a poller of that many folders with 20 files each.
func watchTree(t testing.TB, folders int) *poller {
	top, p := t.TempDir(), startPoller()
	t.Cleanup(func() { p.Close() })
	for i := range folders {
		dir := filepath.Join(top, fmt.Sprint(i))
		check(t, os.Mkdir(dir, 0o700))
		for j := range 20 {
			check(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(j)), nil, 0o600))
		}
		check(t, p.Add(dir))
	}
	return p
}

func TestPollingKeepsNoDescriptors(t *testing.T) {
	count := func() int {
		open, err := os.ReadDir("/dev/fd")
		check(t, err)
		return len(open)
	}
	before := count()
	watchTree(t, 100)
	if after := count(); after > before+3 { // The runtime's own, and a folder that is being read.
		t.Errorf("%d descriptors became %d", before, after)
	}
}

func BenchmarkLookAt50000Files(b *testing.B) {
	p := watchTree(b, 2500)
	p.Close()
	for b.Loop() {
		p.look(b.Context())
	}
}
