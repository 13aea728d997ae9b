//go:build !faults

package fault

// Point marks a step after which a crash must be survivable.
func Point(string) {}

// Bug marks code whose panic on some input must harm nothing else.
func Bug[T string | []byte](string, T) {}

// Weak marks a defence that a test switches off, to see the audit notice.
func Weak(string) bool { return false }
