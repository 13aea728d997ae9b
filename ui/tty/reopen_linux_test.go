package tty

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"cohort/vm/hostfs"
)

// A shell makes its terminal blocking again once a killed client has left it.
func TestOnlyAPTYIsReopenedAndItSharesNoFlags(t *testing.T) {
	w := newWindow(t)
	own := reopen(w.tty)
	defer own.Close()
	_ = hostfs.Control(w.tty, func(fd int) error { return unix.SetNonblock(fd, false) })
	var flags int
	if err := hostfs.Control(own, func(fd int) (err error) {
		flags, err = unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		return err
	}); err != nil || flags&unix.O_NONBLOCK == 0 {
		t.Errorf("its flags are %#o: %v", flags, err)
	}

	file := must(os.Create(t.TempDir() + "/file"))
	defer file.Close()
	for _, other := range []*os.File{w.master, file} {
		if reopen(other) != nil {
			t.Errorf("%s was opened again", other.Name())
		}
	}
}
