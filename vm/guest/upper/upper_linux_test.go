package upper

import (
	"errors"
	"os/exec"
	"strings"
	"testing"
)

func TestMoveFolder(t *testing.T) {
	const old = "mkdir old; echo work >old/file; "
	for name, c := range map[string]struct{ before, after string }{
		"a new disk":                  {"", ""},
		"a released disk":             {old, "up/w/file:work"},
		"a move that is done":         {"mkdir up/w; echo work >up/w/file", "up/w/file:work"},
		"an older release ran since":  {"mkdir old up/w; echo work >up/w/file", "up/w/file:work"},
		"an empty folder in the way":  {old + "mkdir up/w", "up/w/file:work"},
		"a full folder in the way":    {old + "mkdir up/w; echo hidden >up/w/file", "up/w.old/file:hidden up/w/file:work"},
		"a crash after setting aside": {old + "mkdir up/w.old-A; echo hidden >up/w.old-A/file", "up/w.old/file:hidden up/w/file:work"},
		"a symlink in the way":        {old + "ln -s ../outside up/w", "up/w.old:../outside up/w/file:work"},
		"a symlink in its place":      {"ln -s ../outside up/w", "up/w.old:../outside"},
		"a file in its place":         {"echo mine >up/w", "up/w.old:mine"},
		"a whiteout in its place":     {"mknod up/w c 0 0", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			sh := func(script string) string {
				out, err := exec.Command("sh", "-ec", script).CombinedOutput()
				if err != nil {
					t.Fatalf("%s: %v\n%s", script, err, out)
				}
				return strings.Join(strings.Fields(string(out)), " ")
			}
			sh("mkdir up outside; " + c.before)
			if err := errors.Join(MoveFolder("old", "up/w"), MoveFolder("old", "up/w")); err != nil {
				t.Fatal(err)
			}
			got := sh(`test -d up/w; test ! -L up/w; test ! -e old
				find * -type d -o -type l -printf '%p:%l\n' -o -type f -exec grep -H . {} \; -o -print | sed 's/old-[A-Z0-9]*/old/' | LC_ALL=C sort`)
			if got != c.after {
				t.Errorf("got %q, want %q", got, c.after)
			}
		})
	}
}
