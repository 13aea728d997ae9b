//go:build linux

package enclosed

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/vmtest"
)

func TestAnUnpackedRootIsOnTheNodesDisk(t *testing.T) {
	const files = 1500 // more than gVisor keeps in its cache
	expectSaved := func(t *testing.T, claim string) {
		paths := hostfs.Children(filepath.Join(claim, "state/machines/copy/root/many"))
		if len(paths) == 0 && os.Geteuid() != 0 {
			t.Skip("only root can look into the claim")
		}
		unsaved := 0
		for _, path := range paths {
			f, err := os.Open(path)
			must(t, err)
			var pages unix.Cachestat_t
			err = errors.Join(unix.Cachestat(uint(f.Fd()), &unix.CachestatRange{}, &pages, 0), f.Close())
			if errors.Is(err, unix.ENOSYS) {
				t.Skip("it needs Linux 6.5")
			}
			if must(t, err); pages.Dirty > 0 {
				unsaved++
			}
		}
		if len(paths) != files || unsaved > 0 {
			t.Errorf("%d of %d files are only in the node's memory", unsaved, len(paths))
		}
	}
	inPods(t, pod{claim: "parent", steps: []step{func(t *testing.T, b backend) {
		must(t, b.Create(t.Context(), "one", small, ignore))
		f, err := b.folder("one")
		must(t, errors.Join(err, os.Mkdir(f.root()+"/many", 0o755)))
		for i := range files {
			must(t, os.WriteFile(fmt.Sprint(f.root(), "/many/", i), []byte("content"), 0o644))
		}
		_, err = b.Copy(t.Context(), "one", "copy")
		must(t, err)
	}}}, pod{claim: "child", source: "parent", after: expectSaved, steps: []step{func(t *testing.T, b backend) {
		must(t, b.Import(t.Context(), "/source/state", "copy", vm.Spec{}))
	}}}, pod{claim: "parent", after: expectSaved, steps: []step{func(t *testing.T, b backend) {
		vmtest.Adopt(t, b, "copy")
	}}})
}
