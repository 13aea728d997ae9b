//go:build linux

package test

import (
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"cohort/test/rig"
)

// Each archive in storedHomes is the home and the project that one release left.
// None is ever changed or removed: users have homes like them.
const storedHomes = "testdata/homes"

var release = flag.String("store-home", "", "add this `VERSION`'s home to "+storedHomes)

// userInMnt has its folder at /mnt, since a home knows its projects by their paths.
// The mount is this goroutine's alone, and that of the commands that it runs.
func userInMnt(t *testing.T) *rig.User {
	if os.Getuid() != 0 {
		t.Skip("the stored disks belong to the ids of root's sandboxes")
	}
	u := rig.NewUser(t)
	runtime.LockOSThread() // The thread, and so the mount, ends with the test.
	rig.Must(t, syscall.Unshare(syscall.CLONE_NEWNS))
	rig.Must(t, syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_SLAVE, ""))
	rig.Must(t, syscall.Mount(u.Dir, "/mnt", "", syscall.MS_BIND, ""))
	u.MoveHome("/mnt/home")
	return u
}

func tarInMnt(u *rig.User, args ...string) {
	if out, err := u.Command("tar", append([]string{"-C", "/mnt", "--numeric-owner"}, args...)...).CombinedOutput(); err != nil {
		u.T.Fatalf("tar: %v\n%s", err, out)
	}
}

// unpackHome dates the stored applies to now. Else they would be past undo_days a week
// after their release.
func unpackHome(u *rig.User, archive string) {
	tarInMnt(u, "-xpf", archive)
	applies, err := filepath.Glob("/mnt/home/workspaces/undo/*/*/steps")
	rig.Must(u.T, err)
	for _, steps := range applies {
		rig.Must(u.T, os.Chtimes(steps, time.Time{}, time.Now()))
	}
}

// fillHome stores one of everything. Tier 1 needs no image, so the home is small.
func fillHome(u *rig.User) {
	u.Project("app", "notes", "first\n", "cohort.toml",
		"[sandbox]\nbackend = \"process\"\n[[egress.allow]]\nhost = \"api.example.com\"\n"+
			"[[credential]]\nsecret = \"api\"\nenv = \"TOKEN\"\nhosts = [\"api.example.com\"]\n")
	u.SetSecret("api", "made-up")
	u.Run("up", "--yes", "/mnt/app")
	pane := u.Run("pane", "new", "app", "--", "sh", "-c", `printf '\033[1mold\033[m line\n'; seq 100; exit 3`)
	u.Run("pane", "wait", pane, "--status", "error")
	u.Run("snapshot", "app", "early")
	u.Sh("app", "echo applied >notes")
	u.Run("apply", "--yes", "app")
	u.Sh("app", "echo unapplied >work; curl -s http://denied.test")
	u.Run("egress", "allow", "app", "granted.test")
	u.Run("lease", "revoke", u.Lease("app").ID)
	u.Run("fork", "app", "twin")
	u.Run("egress", "cut", "twin")
	u.Run("stop", "twin")
	u.Run("stop", "app")
}

// addVM stores a VM's disk, and a snapshot of it. Its memory would be too large, and of
// use only to this CPU.
func addVM(u *rig.User) {
	u.Project("vm", "cohort.toml", "[sandbox]\nbackend = \"qemu\"\ncpus = 1\nmemory = \"256MiB\"\ndisk = \"256MiB\"\n")
	u.Run("up", "--yes", "/mnt/vm")
	// The system's list of roots is large, and not ours to store.
	u.Sh("vm", "sudo shred -n0 -zu /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/java/cacerts; sudo rm /etc/debian_version; echo work >work; echo home >~/note")
	u.Run("stop", "vm")
	u.Run("snapshot", "vm", "early")
}

// checkVM boots the stored disk on today's image.
func checkVM(u *rig.User) {
	u.Run("fork", "vm", "vm-twin", "--from", "early")
	u.Run("resume", "vm")
	for _, name := range []string{"vm", "vm-twin"} {
		rig.Equal(u.T, "the files of "+name, u.Sh(name, "cat work ~/note; test -e /etc/debian_version || echo deleted"), "work\nhome\ndeleted")
	}
}

func checkHome(u *rig.User) {
	t := u.T
	rig.Equal(t, "the sandbox", u.Sandboxes()["app"], rig.Sandbox{Name: "app", Project: "/mnt/app", State: "stopped", Backend: "process", Tier: 1})
	u.WaitPane(u.Panes("app")[0], "old line\n1\n2\n")
	rig.Equal(t, "the decision", u.Decisions("app")[0].Host, "denied.test")
	rig.Contains(t, u.Run("secret", "ls"), "api.example.com")
	rig.Contains(t, u.Run("egress", "check", "app", "granted.test"), "grant")
	rig.Contains(t, u.Run("ls"), "cut off")

	u.Run("up", "/mnt/app") // It is still trusted.
	rig.Equal(t, "the lease", u.Lease("app").State, "revoked")
	rig.Contains(t, u.Sh("app", "curl -sS https://denied.test"), "Cohort denied") // under the stored authority
	var changes []struct{ Path string }
	u.JSON(&changes, "diff", "app")
	rig.Equal(t, "the changes", changes, []struct{ Path string }{{"work"}})
	u.Run("apply", "--yes", "app", "--undo")
	notes, err := os.ReadFile("/mnt/app/notes")
	rig.Must(t, err)
	rig.Equal(t, "the file after an undo", string(notes), "first\n")
	u.Run("restore", "app", "early")
	rig.Equal(t, "the restored files", u.Sh("app", "ls; cat notes"), "cohort.toml\nnotes\nfirst")
	u.Run("resume", "twin")
	rig.Equal(t, "the fork's work", u.Sh("twin", "cat work"), "unapplied")
}

func TestStoreThisReleasesHome(t *testing.T) {
	if *release == "" {
		t.Skip("for a release: go test ./test -run StoreThisRelease -store-home VERSION")
	}
	archive, err := filepath.Abs(filepath.Join(storedHomes, *release+".tar.gz"))
	rig.Must(t, err)
	if _, err := os.Stat(archive); err == nil {
		t.Fatalf("%s exists, and a released home is never replaced", archive)
	}
	u := userInMnt(t)
	u.Env = append(u.Env, "SSL_CERT_FILE="+os.DevNull) // or the guests would store this host's own roots
	fillHome(u)
	addVM(u)
	u.Run("daemon", "stop")
	// These are of this boot, or too large.
	for _, pattern := range []string{"*/machines/*/run/*", "*/machines/*/link/*", "qemu/machines/*/image/*", "qemu/images", "qemu/templates"} {
		found, _ := filepath.Glob("/mnt/home/machines/" + pattern)
		for _, path := range found {
			rig.Must(t, os.RemoveAll(path))
		}
	}
	rig.Must(t, os.RemoveAll("/mnt/home/run"))
	for _, private := range []string{u.Dir, rig.Bin(t), rig.Cache(t)} {
		rig.Equal(t, "the files that name "+private, u.FilesWith(private), nil)
	}
	tarInMnt(u, "-cSzf", archive, "home", "app", "vm")
}

func TestEveryReleasesHomeStillWorks(t *testing.T) {
	t.Parallel()
	folder, err := filepath.Abs(storedHomes)
	rig.Must(t, err)
	archives, err := os.ReadDir(folder)
	rig.Must(t, err)
	for _, archive := range archives {
		t.Run(strings.TrimSuffix(archive.Name(), ".tar.gz"), func(t *testing.T) {
			u := userInMnt(t)
			unpackHome(u, filepath.Join(folder, archive.Name()))
			rig.Must(t, os.Truncate("/mnt/home/cohort.db", 0))
			u.Run("daemon", "repair")
			rig.Equal(t, "the sandboxes in the spare", len(u.Sandboxes()), 3)
			u.Run("daemon", "stop")

			unpackHome(u, filepath.Join(folder, archive.Name()))
			checkHome(u)
			checkVM(u)
		})
	}
}
