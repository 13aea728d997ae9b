package problem

import "syscall"

// Kind is a class of errors that callers act on, even in another process. Test
// for one with errors.Is. The values are sent between versions of Cohort, so
// they must not change.
type Kind string

// The kinds.
const (
	Misuse     Kind = "misuse"      // The command line is wrong.
	Stopped    Kind = "stopped"     // The machine is switched off.
	Suspended  Kind = "suspended"   // The machine's memory is saved, and it does not run.
	Evicted    Kind = "evicted"     // The host has ended the machine to have its place back.
	Damaged    Kind = "damaged"     // A file of a machine or of an image cannot be used.
	NotReady   Kind = "not-ready"   // The host could run the back end, once something is installed.
	NotCached  Kind = "not-cached"  // The image has left the cache.
	CannotBoot Kind = "cannot-boot" // The back end has failed to boot its self-test's guest.
	DiskOnly   Kind = "disk-only"   // The back end cannot save memory on this host.
	NoSpace    Kind = "no-space"    // A disk is full. It stands for syscall.ENOSPC.
	NoDaemon   Kind = "no-daemon"   // The daemon has ended, in the middle of the call or before it.
)

var kinds = []Kind{Misuse, Stopped, Suspended, Evicted, Damaged, NotReady, NotCached, CannotBoot, DiskOnly, NoSpace, NoDaemon}

func (k Kind) Error() string { return string(k) }

// Kind gives the error its kind. Errors of one kind match each other in
// errors.Is, so a sentinel with a kind is still recognised after it was sent.
func (e Error) Kind(kind Kind) *Error {
	e.kind = kind
	return &e
}

// Is reports whether target is the error's kind, or an error of that kind.
func (e *Error) Is(target error) bool { return e.kind != "" && e.kind == kindOf(target) }

// kindOf returns the kind that a target of errors.Is stands for, if any.
func kindOf(target error) Kind {
	switch target := target.(type) { //nolint:errorlint // A target is compared as it is.
	case Kind:
		return target
	case *Error:
		return target.kind
	case syscall.Errno:
		if target == syscall.ENOSPC {
			return NoSpace
		}
	}
	return ""
}
