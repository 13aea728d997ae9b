package hostfs

import (
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAPinnedPathFitsASocketsAddress(t *testing.T) {
	for name, pin := range map[string]func(string) (Pinned, error){"this system's": Pin, "a Mac's": pinByLink} {
		check := func(err error) {
			if t.Helper(); err != nil {
				t.Fatal(name, err)
			}
		}
		long := filepath.Join(t.TempDir(), strings.Repeat("x", 200))
		check(os.Mkdir(long, 0o700))
		check(os.Symlink("socket", long+"/trap"))
		dir, err := pin(long)
		check(err)
		listener, err := net.Listen("unix", dir.Path+"/socket")
		check(err)
		socket, err := pin(long + "/socket")
		check(err)
		conn, err := net.Dial("unix", socket.Path)
		check(err)
		trap, err := pin(long + "/trap")
		check(err)
		if socket.Type != fs.ModeSocket || trap.Type != fs.ModeSymlink {
			t.Errorf("%s: the types are %v and %v", name, socket.Type, trap.Type)
		}
		for _, c := range []interface{ Close() error }{conn, listener, socket, trap, dir} {
			check(c.Close())
		}
		if Exists(dir.Path+"/trap") || !Exists(long+"/trap") {
			t.Errorf("%s: Close left the name, or took the folder", name)
		}
	}
}
