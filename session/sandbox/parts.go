package sandbox

import (
	"context"

	"cohort/session/project"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/egress"
)

// Parts is what sandboxes need of the rest of the session.
type Parts struct {
	Access  Access
	Screens Screens
	Files   Files
	Images  Images
	History History
	Journal Journal
	SignIns SignIns
	Tasks   Tasks
	// A machine boots with the volumes of both.
	Mounts, AgentPackage Volumes

	// Services are attached to each connection, in order, before the sandbox is ready.
	Services []Service
	// OnSettings hear that a connected sandbox's settings have been read again.
	OnSettings []func(conn *Conn, old project.Settings)
	// OnRemove keep a later sandbox of the same name from inheriting anything.
	OnRemove []func(*Sandbox) error
}

// A Service attaches something to the connection of an operation's sandbox. It
// needs no detaching: its goroutines (Conn.Go) and its state (Slot) end with the
// connection. After an error the other services are still attached, so that a
// shell can look into what failed.
type Service func(context.Context, *Operation) error

// A SettingsSource says what a sandbox runs with. That is its project, unless a trial passes in its own.
type SettingsSource interface {
	// CheckTrust reads the files, and says whether a sandbox may start from them.
	CheckTrust(ctx context.Context, isNew bool) error
	SettingsFor(store.Sandbox) project.Settings
}

// Access is what a sandbox may reach.
type Access interface {
	// SetPolicy closes the connections that the settings forbid.
	SetPolicy(*Sandbox, project.Settings) error
	// SetCredentials returns the variables that are new. It can wait for a keyring or a command.
	SetCredentials(*Sandbox) (added []string, err error)
	// LeaseTokens returns what stands in for each secret, by variable.
	LeaseTokens(*Sandbox) map[string]string
	// Open returns a new connection's gateway, and the authorities that the guest is to trust.
	Open(*Sandbox) (gateway *egress.Gateway, roots []byte, err error)
	// Lapse ends the leases of a sandbox that does not run.
	Lapse(*Sandbox) error
	// Inherit denies a fork whatever is denied to its parent.
	Inherit(parent, fork *Sandbox) error
}

// Screens is a sandbox's panes, which are copied with its machine.
type Screens interface {
	Copy(*Sandbox) ([]store.SavedPane, error)
	// Blank returns the panes that outlast a reset, with nothing on their screens.
	Blank(*Sandbox) []store.SavedPane
	// Renumber makes panes a fork's own.
	Renumber(panes []store.SavedPane, fork *Sandbox) error
	// Replace gives a sandbox other panes, if commit succeeds in storing them.
	Replace(sb *Sandbox, panes []store.SavedPane, commit func() error) error
	// Save stores all screens now.
	Save() error
	// DropTypeAhead forgets the keys that waited for a start which did not come.
	DropTypeAhead(*Sandbox)
}

// Files is a project's files in a machine, and the ledger of them, which is copied and removed with it.
type Files interface {
	// Pack starts packing the project for a machine that has yet to boot, as both
	// take time. copyIn fills /workspace with it. Call finish in any case.
	Pack(ctx context.Context, op *Operation, machine vm.ID) (copyIn func() error, finish func())
	CopyLedger(from, to vm.ID) error
	RemoveLedger(vm.ID) error
}

// Images makes the images that a project builds itself.
type Images interface {
	// Prepare returns the vm.Spec.Image of a new machine. It may take minutes to build it.
	Prepare(context.Context, *Operation) (string, error)
}

// History is what a replay needs to know of snapshots.
type History interface {
	// Begin comes before a snapshot that the user asked for.
	Begin(*Sandbox)
	SnapshotTaken(*Sandbox, store.Snapshot)
	SnapshotDeleted(*Sandbox)
	// Restored has no label after a reset.
	Restored(sb *Sandbox, label string)
}

// Journal hears what is done to sandboxes, by name.
type Journal interface {
	SnapshotTaken(sandbox, label string)
	// Restored has no label after a reset.
	Restored(sandbox, label string)
	Forked(sandbox, parent string)
}

// SignIns is the credential that an agent on a subscription keeps on its disk.
type SignIns interface {
	// Carry has the one in an operation's sandbox written to the next disk of to, until drop is called.
	Carry(ctx context.Context, from *Operation, to *Sandbox) (drop func())
	// Lost hears that it went with the disk.
	Lost(*Sandbox) error
}

// Volumes is folders of the host's that a machine sees.
type Volumes interface {
	// Prepare brings them up to date for the boot that follows.
	Prepare(context.Context, *Operation) error
	Volumes(*Sandbox) []vm.Volume
}

// Tasks knows which sandboxes can give up their room on a host that is full.
type Tasks interface {
	// IsFinished reports whether a sandbox is a task on which nobody is at work. It does not block.
	IsFinished(*Sandbox) bool
	// Settle returns once all that its agent has done is on record.
	Settle(context.Context, *Sandbox)
}
