package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"cohort/test/rig"
	it "cohort/vm/image/imagetest"
)

// repeated joins count copies of format, each with its number from 1.
func repeated(format string, count int) string {
	var text strings.Builder
	for n := range count {
		fmt.Fprintf(&text, format, n+1)
	}
	return text.String()
}

// refused ends the test unless a command has failed, naming the limit and then a way out.
func refused(t testing.TB, result rig.Result, limit string) {
	t.Helper()
	_, rest, named := strings.Cut(result.Stderr, limit)
	if result.Status != 1 || !named || !strings.Contains(strings.TrimRight(rest, "\n"), "\n") {
		t.Errorf("want a refusal at %s with a way out, got %+v", limit, result)
	}
}

// TestLimits has the documented limits that no package's own test reaches.
func TestLimits(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	mounts := func(count int) string {
		for n := range count {
			u.Project(fmt.Sprint("shared", n+1))
		}
		return repeated("[[mount]]\npath = '../shared%d'\nat = '/mnt/%[1]d'\n", count)
	}
	for limit, settings := range map[string]string{
		"1MiB":         strings.Repeat("# padding\n", 110_000),
		"64":           "[sandbox]\nports = [" + repeated("%d,", 65) + "]",
		"16":           mounts(17),
		"32":           "[[credential]]\nsecret = 's'\nenv = 'T'\nhosts = [" + repeated("'h%d.test',", 33) + "]",
		"at most 8 re": "[sandbox]\nbackend = 'qemu'\n" + mounts(9),
	} {
		result := u.Try("run", "--yes", u.Project("large", "cohort.toml", settings), "--", "true")
		_, result.Stderr, _ = strings.Cut(result.Stderr, "cohort: ")
		result.Stderr = strings.ReplaceAll(result.Stderr, u.Dir, "")
		refused(t, result, limit)
	}
	refused(t, u.Pipe(strings.Repeat("s", 16<<10+1), "secret", "set", "long"), "16 KiB")

	layer := static.NewLayer(it.Tar(t, it.File("file", "")), types.DockerUncompressedLayer)
	layered, err := mutate.AppendLayers(it.Image(t, v1.Config{}), slices.Repeat([]v1.Layer{layer}, 257)...)
	rig.Must(t, err)
	it.Save(t, filepath.Join(u.Dir, "layered.tar"), layered)
	refused(t, u.Try("image", "pull", "./layered.tar"), "256 layers")

	dotfile := filepath.Join(u.Home, "dotfiles", ".large")
	u.Write(dotfile, "")
	rig.Must(t, os.Truncate(dotfile, 32<<20+1))
	project := u.Project("app", "cohort.toml", "[sandbox]\nbackend = 'container'\n")
	rig.Contains(t, u.Try("up", "--yes", project).Stderr, "more than 32 MiB", "Keep only settings")

	rig.Equal(t, "the status of large headers", u.Sh("app", `exec 3<>/dev/tcp/any.test/80
		printf 'GET / HTTP/1.1\r\nHost: any.test\r\nLarge: %080000d\r\n\r\n' 0 >&3; head -c 12 <&3`), "HTTP/1.1 431")

	u.Sh("app", "truncate -s 4097M hollow")
	refused(t, u.Try("cp", "app:hollow", "hollow"), "4.0 GiB")
	refused(t, u.Try("apply", "--yes", "app"), "come back at once")
	u.Sh("app", "rm hollow") // or removing the sandbox would read it
	if _, err := os.Stat(filepath.Join(u.Dir, "hollow")); err == nil {
		t.Error("a part of the file was left")
	}
}
