// Package install fetches agents, pins their releases, and makes guests ready to run
// them. It implements pane.Agents, and sandbox.Volumes for the agent's package. It
// changes a guest only within an operation, and starts no goroutines.
package install

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"

	"cohort/session/access"
	"cohort/session/agent"
	"cohort/session/events"
	"cohort/session/home"
	"cohort/session/hosts"
	"cohort/session/project"
	"cohort/session/provision"
	"cohort/session/sandbox"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/lease"
	"cohort/vm/problem"
)

// SignIns is the credential of an agent on a subscription.
type SignIns interface {
	// Deliver writes the one that was carried to this disk, if any.
	Deliver(context.Context, *sandbox.Conn, *agent.Profile) error
	// Check asks the guest whether it has one.
	Check(*sandbox.Conn)
}

// An Installer serves one session.
type Installer struct {
	Home      home.Home
	DB        *store.DB
	Events    *events.Hub
	Hosts     *hosts.Hosts
	Projects  *project.Projects
	Sandboxes *sandbox.Sandboxes
	Access    *access.Access
	SignIns   SignIns

	fetching sync.Map // by agent, a channel that is full while it is fetched
	results  sandbox.ConnSlot[result]
}

// result is the outcome of the latest try on a connection.
type result struct {
	profile *agent.Profile
	err     error
}

// Installed implements pane.Agents.
func (in *Installer) Installed(conn *sandbox.Conn) (*agent.Profile, error) {
	latest := in.results.Get(conn)
	return latest.profile, latest.err
}

// InstallAgain implements pane.Agents. The outcome shows in Installed.
func (in *Installer) InstallAgain(conn *sandbox.Conn) {
	if _, failure := in.Installed(conn); failure != nil && conn.Sandbox.Busy() {
		return // A key that repeats must not queue up work.
	}
	conn.Sandbox.QueueIfReady(func(ctx context.Context, op *sandbox.Operation) error {
		_ = in.Install(ctx, op)
		return nil
	})
}

// SettingsChanged installs the agent that the settings now name, or points it at their provider.
func (in *Installer) SettingsChanged(conn *sandbox.Conn, old project.Settings) {
	if now := conn.Sandbox.Settings(); now.Agent != old.Agent || !now.Profile.PaysLike(old.Profile) {
		conn.Sandbox.QueueIfReady(in.Install)
	}
}

// StartWith starts a sandbox with its agent installed. If name is given, that
// becomes its own agent first, whatever its files say.
func (in *Installer) StartWith(ctx context.Context, op *sandbox.Operation, name string) error {
	if name != "" && name != op.Sandbox.Record().Agent {
		if err := op.Reconfigure(func(record *store.Sandbox) { record.Agent = name }); err != nil {
			return err
		}
	}
	if err := op.Start(ctx); err != nil {
		return err
	}
	return op.Interruptibly(ctx, in.Install)
}

// Prepare fetches the agent before a boot, so that it can be one of the volumes.
// The sandbox starts even if that fails: Install then tries again, and reports.
func (in *Installer) Prepare(ctx context.Context, op *sandbox.Operation) error {
	if p := op.Sandbox.Settings().Profile; p != nil {
		_, _ = in.fetch(ctx, p, "", op.Progress)
	}
	return nil
}

// Volumes returns the agent's package, if it has been fetched.
func (in *Installer) Volumes(sb *sandbox.Sandbox) []vm.Volume {
	if p := sb.Settings().Profile; p != nil && p.Package != "" {
		if pin, err := in.pinOf(p); err == nil && in.cache().Has(pin) {
			return []vm.Volume{{Dir: in.cache().Dir(pin), At: p.VolumePath(), Public: true}}
		}
	}
	return nil
}

// Install is the sandbox.Service that makes a guest ready to run its agent.
func (in *Installer) Install(ctx context.Context, op *sandbox.Operation) error {
	sb := op.Sandbox
	conn, name := sb.Conn(), sb.Settings().Agent
	p, err := in.Projects.LoadAgent(name, sb.Record())
	if p.Is(in.results.Get(conn).profile) {
		return nil
	}
	if p != nil {
		if err = in.writeToGuest(ctx, op, p); err == nil {
			err = in.SignIns.Deliver(ctx, conn, p)
		}
	}
	if err != nil {
		p, err = nil, fmt.Errorf("setting up %s %w: %w", name, sandbox.ErrSetUp, err)
	}
	in.results.Set(conn, result{p, err})
	in.Events.Changed()
	in.SignIns.Check(conn)
	if p != nil && slices.ContainsFunc(in.Access.Broker.List(), func(l lease.Lease) bool {
		return l.Sandbox == sb.Name && l.Secret == p.Key().Secret && l.State == lease.Missing
	}) {
		// A notice would outlast the cause. The deck asks for the key instead.
		text := fmt.Sprintf("%s has no key yet\nGive it one, on the host: cohort secret set %s", p.Title, p.Key().Secret)
		if p.CanSignIn() {
			text += "\nOr use a subscription: cohort agent sign-in " + sb.Name
		}
		op.Caller(vm.Step{Text: text, Warning: true})
	}
	return err
}

func (in *Installer) writeToGuest(ctx context.Context, op *sandbox.Operation, p *agent.Profile) error {
	release, err := in.fetch(ctx, p, "", op.Progress)
	if err != nil {
		return err
	}
	provision.SyncHome(ctx, op)
	sb, variable := op.Sandbox, p.Key().Env
	conn, command := sb.Conn(), p.Install(release, cmp.Or(in.Access.LeaseTokens(sb)[variable], sb.Settings().Env[variable]))
	status, output, err := conn.RunBriefly(ctx, command, nil)
	if err == nil && status == agent.NeedsCopy {
		op.Step("Copying %s in", p.Title) // That spares a reboot to a sandbox that booted without it.
		if err = conn.Unpack(ctx, p.CopyPath(), func(w io.Writer) error { return in.cache().Pack(w, release) }); err == nil {
			status, output, err = conn.RunBriefly(ctx, command, nil)
		}
	}
	if err == nil && status != 0 {
		return problem.New("its settings could not be written in the sandbox").Detail("%s", output.Lines(4))
	}
	return err
}
