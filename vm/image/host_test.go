package image

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestHostCheckSaysWhatIsMissing(t *testing.T) {
	const (
		all    = "apt-get mmdebstrap mount newuidmap keyring"
		ranges = "other:100000:65536\nme:165536:65536\n"
	)
	for _, c := range []struct {
		uid            int
		has, ids, want string
	}{
		{0, "apt-get mmdebstrap mount keyring", "", ""},
		{1000, all, ranges, ""},
		{1000, "apt-get mount", ranges, "\nRun: sudo apt-get install mmdebstrap uidmap debian-archive-keyring"},
		{1000, "mount", ranges, "this host has no apt"},
		{1000, all, "", "\nRun: sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 me"},
		{1000, all, "# comment\nother:100000:65536\n", "--add-subuids 165536-231071"},
		{1000, all, "me:100000:10\n", "needs 65536 ids"},
	} {
		has := strings.Fields(c.has)
		files := fstest.MapFS{"etc/subuid": {Data: []byte(c.ids)}, "etc/subgid": {Data: []byte(c.ids)}}
		if slices.Contains(has, "keyring") {
			files[debianKeyring[1:]] = &fstest.MapFile{}
		}
		err := host{platform: "linux/amd64", uid: c.uid, user: "me", files: files, lookPath: func(program string) (string, error) {
			if slices.Contains(has, program) {
				return program, nil
			}
			return "", exec.ErrNotFound
		}}.check()
		if c.want == "" {
			must(t, err)
		} else {
			wantError(t, err, c.want)
		}
	}
	wantError(t, host{platform: "darwin/arm64"}.check(), "does not run on darwin/arm64")
}
