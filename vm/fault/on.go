//go:build faults

package fault

import (
	"os"
	"slices"
	"strings"
	"syscall"
)

// Point kills the process, as kill -9 would, if Env holds name.
func Point(name string) {
	if os.Getenv(Env) == name {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL) // a process may always signal itself
		select {}                                      // run nothing more while the signal is delivered
	}
}

var bugsArmed = os.Getenv(Env) == Bugs

// Bug panics if Env holds Bugs, and input has "panic-in-" and the place in it.
func Bug[T string | []byte](place string, input T) {
	if bugsArmed && strings.Contains(string(input), "panic-in-"+place) {
		panic("a test's bug in the " + place)
	}
}

var weakened = strings.Fields(os.Getenv(Env))

// Weak reports whether a defence is switched off, by the word "weak:NAME" in Env.
func Weak(defence string) bool { return slices.Contains(weakened, "weak:"+defence) }
