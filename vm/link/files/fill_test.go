package files

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
)

// claimed is what a fill says of a file that holds "real". A scan that finds it has not read the file.
var claimed, actual = VersionOf(Plain, []byte("told")), VersionOf(Plain, []byte("real"))

// fillOf returns a fill of the files in dir with the version, and their latest change.
func fillOf(t *testing.T, dir string, version Version) (fill *Fill, latest int64) {
	t.Helper()
	fill = &Fill{}
	for name := range strings.FieldsSeq(sh(t, dir, "ls")) {
		info, err := os.Lstat(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		fill.Add(Entry{name, version}, StampOf(info))
		latest = max(latest, StampOf(info).changed)
	}
	return fill, latest
}

// scanOf returns a Remote that holds filled, after its first scan, and the server's answer.
func scanOf(t *testing.T, server *Server, filled *Listing) (*Remote, string) {
	t.Helper()
	defer server.Close()
	var answer bytes.Buffer
	remote := NewRemote(func(ctx context.Context, in io.Reader, out io.Writer) error {
		return server.Serve(ctx, in, io.MultiWriter(&answer, out), -1, -1)
	})
	remote.Filled(filled)
	if err := remote.Scan(t.Context(), false, nil); err != nil {
		t.Fatal(err)
	}
	return remote, answer.String()
}

func TestFirstScanTellsOnlyWhatChangedSinceTheFill(t *testing.T) {
	dir := t.TempDir()
	sh(t, dir, "printf real | tee kept gone")
	sent, _ := fillOf(t, dir, claimed)
	fill, latest := fillOf(t, dir, claimed)
	server := NewServer(dir)
	server.filledAt(fill, latest+1)
	sh(t, dir, "mv gone new")
	remote, answer := scanOf(t, server, &sent.files)
	if want := sinceLine + (Entry{"new", actual}).Line() + (Entry{Name: "gone"}).Line(); answer != want || remote.Files.Get("kept") != claimed {
		t.Errorf("the answer is %q, want %q", answer, want)
	}

	// A guest that has started since knows nothing of the fill.
	if remote, _ = scanOf(t, NewServer(dir), &sent.files); remote.Files.Len() != 2 || remote.Files.Get("kept") != actual {
		t.Errorf("a new server leaves %q, and kept is %v", names(&remote.Files), remote.Files.Get("kept"))
	}
}

// An edit in the tick in which the fill ends leaves the very stamp that the fill has noted.
func TestAFileFromTheFillsLastTickIsRead(t *testing.T) {
	dir := t.TempDir()
	sh(t, dir, "printf real >racy")
	sent, _ := fillOf(t, dir, claimed)
	server := NewServer(dir)
	server.filledAt(fillOf(t, dir, claimed))
	if remote, _ := scanOf(t, server, &sent.files); remote.Files.Get("racy") != actual {
		t.Errorf("the edit was missed: %v", remote.Files.Get("racy"))
	}
}

func TestSavedHashesHoldOnlyForTheSameFileAndBoot(t *testing.T) {
	if savedHeader() == "" {
		t.Skip("this kernel does not name its boot")
	}
	large := Version{Plain, 1 << 30, claimed.Hash} // and so worth saving
	rewrite := func(change func([]byte) []byte) func(*testing.T, string, string) {
		return func(t *testing.T, _, file string) {
			if err := os.WriteFile(file, change(readSaved(file)), 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}
	script := func(text string) func(*testing.T, string, string) {
		return func(t *testing.T, dir, _ string) { sh(t, dir, text) }
	}
	for name, c := range map[string]struct {
		meanwhile func(t *testing.T, dir, file string)
		want      Version
	}{
		"nothing":       {script(":"), large},
		"a copy":        {script("cp -p a b; mv b a"), actual},
		"a pipe":        {script("rm ../hashes; mkfifo ../hashes"), actual},
		"cut short":     {rewrite(func(data []byte) []byte { return data[:2] }), actual},
		"a flipped bit": {rewrite(func(data []byte) []byte { data[len(data)-10] ^= 1; return data }), actual},
		"another boot": {rewrite(func(data []byte) []byte {
			data[len(savedHeader())-2] ^= 1
			return withChecksum(data[:len(data)-4])
		}), actual},
	} {
		t.Run(name, func(t *testing.T) {
			top := t.TempDir()
			sh(t, top, "mkdir workspace; printf real >workspace/a")
			dir, file := filepath.Join(top, "workspace"), filepath.Join(top, "hashes")
			first, next := NewServer(dir), NewServer(dir)
			first.HashFile, next.HashFile = file, file
			fill, latest := fillOf(t, dir, large)
			first.filledAt(fill, latest+1)
			c.meanwhile(t, dir, file)
			if remote, _ := scanOf(t, next, &Listing{}); remote.Files.Get("a") != c.want {
				t.Errorf("got %v, want %v", remote.Files.Get("a"), c.want)
			}
		})
	}
}

func FuzzPlainEndRulesOutNoMatch(f *testing.F) {
	for _, glob := range []string{"**/a.b", "*.b", `a\.b`, "a.[b]", "{a.b,c}", "a.?", "a.b/**", "é"} {
		f.Add(glob, "a.b")
	}
	f.Fuzz(func(t *testing.T, glob, name string) {
		if len(glob) < 30 && doublestar.ValidatePattern(glob) && match(glob, name) != doublestar.MatchUnvalidated(glob, name) {
			t.Errorf("%q and %q", glob, name)
		}
	})
}
