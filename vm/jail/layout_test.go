//go:build linux

package jail_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"cohort/vm/container"
	"cohort/vm/jail"
	"cohort/vm/process"
	"cohort/vm/vmtest"
)

func TestADiskOfRelease01IsCopiedAndMigrated(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("the test rearranges files that belong to the sandbox's ids")
	}
	options := vmtest.JailOptions(t)
	for _, backend := range []*jail.Backend{process.New(options), container.New(options), container.NewGVisor(options)} {
		t.Run(backend.Name(), func(t *testing.T) {
			s, outside := vmtest.Boot(t, backend, vmtest.Small), t.TempDir()
			s.Shell("echo work >file; echo home >/home/dev/note; ln -s " + outside + " trap")
			s.Stop()
			disk := filepath.Join(options.Dir, "machines", string(s.ID()), "disk")
			must(t, errors.Join(os.Rename(disk+"/upper/workspace", disk+"/workspace"), os.Rename(disk+"/workspace/trap", disk+"/upper/workspace")))
			if backend.Name() == "process" {
				must(t, os.Rename(disk+"/upper/home/dev", disk+"/home"))
			}

			fork, _ := s.Fork()
			expect(t, fork, "ln /home/dev/note linked; cat file linked; readlink /workspace.old-*", "work\nhome\n"+outside)
			again, _ := fork.Fork()
			expect(t, again, "cat file linked; readlink /workspace.old-*", "work\nhome\n"+outside)
			if made, _ := os.ReadDir(outside); len(made) > 0 {
				t.Errorf("the symlink was followed: %v", made)
			}
		})
	}
}
