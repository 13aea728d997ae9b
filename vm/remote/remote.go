// Package remote passes the back ends of another machine on, through the user's
// own ssh. That machine runs Serve on the standard input and output of one ssh
// session: it has no daemon and opens no port, and its machines outlive the session.
// A pod is such a machine too, with an Exec in the place of ssh.
//
// The session carries HTTP/2, for its streams, flow control, cancelling and pings.
// A call is one POST. Its body is a request as a line of JSON, and the answer is any
// number of steps and then a result, a line each. A link or a folder follows as raw bytes.
//
// A Host owns the one connection to its machine. Its goroutines are one for each
// attempt to connect, one that waits for ssh to end, one for each Machine, which
// waits for that to end, and one for each link. The other machine is believed about
// its own sandboxes and nothing else: what it sends is bounded, and names no file here.
package remote

import (
	"errors"

	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// protocol goes up with each change that an older peer would misread.
const protocol = 2

// greetingMark starts the line that comes before HTTP/2, after whatever a login
// shell has printed. The protocol follows it, or 0 if Cohort is missing, and then
// the platform. This line never changes.
const greetingMark = "cohort-host"

// ErrNotInstalled means that ssh works, but finds no Cohort that this one can talk to.
var ErrNotInstalled = errors.New("Cohort is not installed") //nolint:staticcheck // It starts with a name.

// nameSyntax leaves out what ssh would take for an option, or hand to a shell in ProxyCommand.
var nameSyntax = lazy.Compile(`^[\w\[][\w.@:%/\[\]+-]{0,252}$`)

// CheckName refuses what is no destination for ssh.
func CheckName(name string) error {
	if !nameSyntax().MatchString(name) {
		return problem.New("%.80q is not a host's name", name).Hint("Write it as for ssh: devbox, or me@devbox.example.com. Options go in ~/.ssh/config")
	}
	return nil
}

// The calls.
const (
	callProbe      = "probe"
	callCreate     = "create"
	callStart      = "start"
	callAdopt      = "adopt"
	callSuspend    = "suspend"
	callFrees      = "frees"
	callCopy       = "copy"
	callImport     = "import"
	callRemove     = "remove"
	callDial       = "dial"
	callAwaitEnd   = "await-end"
	callConsole    = "console"
	callKill       = "kill"
	callShortage   = "shortage"
	callInstruct   = "instruct"
	callFindImage  = "find-image"
	callPutImage   = "put-image"
	callUseVolumes = "use-volumes"
	callPutVolume  = "put-volume"
	callRegistries = "registries"
	callBuild      = "build"
)

type request struct {
	Backend string `json:",omitempty"`
	ID      vm.ID  `json:",omitempty"`
	To      vm.ID  `json:",omitempty"`
	// Machines are those that Frees is about.
	Machines []vm.ID `json:",omitempty"`
	// Spec's volumes have only the last element of their Dir.
	Spec vm.Spec
	// Name is an image's id, a volume's name, or the folder to import from.
	Name string `json:",omitempty"`
	// Shortage is the last that the caller knows of.
	Shortage vm.Shortage   `json:",omitzero"`
	Order    vm.GuardOrder `json:",omitzero"`
}

// reply is a step, or else the call's result.
type reply struct {
	Step *vm.Step `json:",omitempty"`
	problem.Wire

	Isolation  vm.Isolation     `json:",omitzero"`
	Copied     vm.Copied        `json:",omitzero"`
	Shortage   vm.Shortage      `json:",omitzero"`
	Registries image.Registries `json:",omitzero"`
	// Frees is empty from a back end that is no vm.Sharer.
	Frees []int64 `json:",omitempty"`
	// Text is a console, an image's reference, or the digest of the binaries.
	Text string `json:",omitempty"`
	// Cause is why a machine has ended.
	Cause problem.Wire `json:",omitzero"`
	// Lacks names the volumes that must be sent.
	Lacks []string `json:",omitempty"`
}

// maxLine bounds a request or a reply.
const maxLine = 128 << 10
