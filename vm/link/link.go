// Package link is the one byte stream between a sandbox and the host, and the
// protocol that both speak on it. The host holds a Client, the guest a Server.
//
// From the bottom up:
//
//	carrier  one connection (vsock, virtio-serial, a socket); it may break at any byte
//	stream   the bytes of one epoch, in order and once, over any number of carriers
//	mux      yamux's framing: many Conns in one stream
//	message  requests, results and output on a Conn
//
// One mutex per epoch guards the stream, the mux and every Conn. Each carrier
// has two goroutines: a reader, which sorts bytes into Conns and waits for no
// consumer, and a pump, which writes. Only a terminal's input and output are
// written by their sender, if that needs no waiting. A Client has one more
// goroutine, which dials.
// Each Conn that the peer opens is handled in a goroutine of its own. An idle
// link runs no timer.
//
// An epoch delivers everything or ends. The host believes nothing that the guest
// sends; docs/link.md has the wire format and the limits.
package link

import (
	"errors"
	"io"
	"time"
)

// Where a virtual machine's guest waits for the host.
const (
	// VsockPort is the port under cohort.link=vsock.
	VsockPort = 1024
	// SerialPort is the name of the virtio-serial port under cohort.link=serial.
	SerialPort = "cohort.link"
)

const (
	// MaxWrite is the most that one Conn sends before the others get a turn.
	MaxWrite = 32 << 10
	// MaxOutput is how much of a program's output fits in one such write.
	MaxOutput = MaxWrite - messageHeaderSize
	// MaxBatch is the most that a terminal sends at once while no other Conn waits for a turn.
	MaxBatch = 4 * MaxWrite
)

// Errors to test for with errors.Is.
var (
	// ErrDown is in the error of every call that failed because its epoch ended.
	ErrDown = errors.New("the link to the sandbox is down")
	// ErrReset means that the other side aborted a Conn, or closed it before a Write.
	ErrReset = errors.New("connection reset")
	// ErrNoPTY means that the guest has no PTY of that id, or has just killed it.
	ErrNoPTY = errors.New("no such terminal")
	// ErrPTYExists means that the id of a new PTY is taken.
	ErrPTYExists = errors.New("the terminal already exists")
	// ErrTooOld means that the guest, which saved memory may hold, does not know a call.
	ErrTooOld = errors.New("this sandbox's guest is too old")
	// ErrInputFull means that a PTY's program has left too much input unread.
	ErrInputFull = errors.New("the program is not reading its input")
)

// Setup is what a guest needs to know at the start of each epoch.
type Setup struct {
	Hostname string
	// CA is the PEM certificate that the guest's programs are to trust, if any.
	CA []byte
	// Time and Entropy are filled in by Client.Setup.
	Time    time.Time
	Entropy []byte
}

// Status is the guest's answer to Setup.
type Status struct {
	// FreshBoot means that this call mounted the root: no program has run yet.
	FreshBoot bool        `json:"fresh_boot,omitempty"`
	PTYs      []PTYStatus `json:"ptys,omitempty"`
	// Warning is for the user: part of the setup failed, perhaps on a full disk,
	// but the sandbox runs. The guest wrote it, and it is safe to print.
	Warning string `json:"warning,omitempty"`
}

// PTYStatus describes one PTY that the guest holds.
type PTYStatus struct {
	ID string `json:"id"`
	// End is how many bytes the program has written.
	End int64 `json:"end"`
	// ExitStatus is set once the program has ended.
	ExitStatus *int `json:"exit_status,omitempty"`
}

// PTY describes a program to start on a new terminal, as the sandbox's user.
type PTY struct {
	ID string
	// Argv is the command; empty for the user's login shell. A command that
	// cannot start says why on the terminal and ends with status 127 or 126.
	Argv []string
	// Env holds KEY=value pairs, which add to and override the guest's own.
	Env []string
	// Dir is the working folder. Empty means /workspace, and a relative path
	// starts there, as do all other paths in this package.
	Dir string
	// Beside names another PTY, whose present folder goes before Dir if it can be used. An old guest ignores it.
	Beside     string
	Cols, Rows int
}

// Command describes a program to run without a terminal.
type Command struct {
	Argv []string
	Env  []string // as in PTY
	Dir  string   // as in PTY
	Root bool     // run as root, not as the sandbox's user
	// Own marks a short command of Cohort's, which may use the guest's reserves.
	// PausePrograms leaves it running.
	Own bool
	// A command that fails is told on Stderr of each Limit that was hit while it
	// ran. With Explain, one that succeeds is told of Memory.
	Explain bool
	// A nil Stdin is empty, and a nil Stdout or Stderr discards.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// GuestProgram names cohort-guest itself in a Command, on every tier.
const GuestProgram = "/proc/self/exe"

// With the argument SFTPCommand, cohort-guest serves SFTP on its standard streams.
const SFTPCommand = "sftp"

// ProxyPort is where the guest's HTTP proxy listens, on the sandbox's loopback.
const ProxyPort = 13128

// With the argument CountCommand, cohort-guest is the program of the host's self-test.
// It answers each line of input with one in CountFormat.
const (
	CountCommand = "count"
	CountFormat  = "%d in memory, %d on disk"
)
