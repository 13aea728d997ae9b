//go:build linux

package stage

import (
	"fmt"
	"os"

	"cohort/vm/guest/reserve"
)

// openCgroups is for a helper that is still the caller. The guest gets files and no
// folder, so it can move processes between its levels, and make or change nothing.
func (l *Launch) openCgroups() (open []*os.File, err error) {
	for _, f := range l.CgroupFiles {
		file, err := f.Open()
		if err != nil {
			return nil, err
		}
		open = append(open, file)
	}
	return open, nil
}

// packCgroups is for a helper that has become the sandbox's root. Version 1 lets a process
// move only if the file was opened by its own user, and version 2 only if by the caller.
func (l *Launch) packCgroups(open []*os.File) (int, error) {
	for i, f := range l.CgroupFiles {
		if f.Path = fmt.Sprint("/proc/self/fd/", open[i].Fd()); f.Joins() {
			if again, err := f.Open(); err == nil {
				open[i] = again
			}
		}
	}
	return reserve.Pack(l.CgroupFiles, open)
}
