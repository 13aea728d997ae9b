// Package trial makes the throw-away sandboxes in which Cohort tests things, with
// settings of their own. The packages beneath it are those tests. A Trial belongs to
// whoever started it, and only Stress starts goroutines.
package trial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"cohort/session/access"
	"cohort/session/agent"
	"cohort/session/config"
	"cohort/session/events"
	"cohort/session/home"
	"cohort/session/project"
	"cohort/session/sandbox"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/egress"
	"cohort/vm/lease"
	"cohort/vm/link"
)

// Trials serves one session.
type Trials struct {
	Home      home.Home
	DB        *store.DB
	Events    *events.Hub
	Projects  *project.Projects
	Sandboxes *sandbox.Sandboxes
	Access    *access.Access
}

// Options describes a throw-away sandbox. Sandbox or Dir says whose
// settings it has. With neither, Files is a project that has no cohort.toml.
type Options struct {
	// Purpose ends its name, as in "api-audit".
	Purpose string
	// Sandbox is forked as it is now, or as its snapshot From has it.
	Sandbox, From string
	// Dir is a trusted project, which gets a fresh machine on Host and Backend, if those are set.
	Dir, Host, Backend string
	// Beside, in place of both, gives a fresh machine the project, host and back end
	// of a sandbox, which may be in the middle of an operation.
	Beside *sandbox.Sandbox
	// Authority, with Beside, names its CA. Trials that name the same one share it.
	Authority vm.ID
	// Files is a folder that stands in for the project's: a fresh machine gets
	// a copy of it, and an apply goes to it.
	Files string
	// Follow keeps Files in step, as a project is with its own sandbox.
	Follow bool
	// Agent, if set, goes before the project's.
	Agent   string
	Overlay Overlay
	// Adjust changes the settings under the overlay. It is called at each reload,
	// and must replace the slices and maps that it changes. A fork that has the
	// original's memory keeps its mounts and its size.
	Adjust func(*config.Settings)
	// Panes gives a fork the original's panes. Without it, their programs are ended.
	Panes bool
	// Quiet keeps its decisions and leases out of the panel, where they would raise alarms.
	Quiet bool
	// Roots has authorities, as PEM, that both the guest and the gateway trust.
	Roots []byte
	// Network is the gateway's way out.
	Network egress.Network
	// Unmetered is for a Network on which decoys play the models' hosts.
	Unmetered bool
}

// A Trial is a sandbox that lasts until Close, or else until the
// next daemon starts. The session's parts take its Name like any other. Its
// own methods must not overlap, but for Link and Decisions.
type Trial struct {
	Name string

	all     *Trials
	sb      *sandbox.Sandbox
	options Options
	// secrets has the broker's name for each decoy, by label and value.
	secrets map[[2]string]string
}

// Start makes and starts a throw-away sandbox. After an error, none is left.
func (ts *Trials) Start(ctx context.Context, options Options) (*Trial, error) {
	if _, err := agent.Load(ts.Home.Config, options.Agent); err != nil {
		return nil, err
	}
	t := &Trial{all: ts, options: options, secrets: map[[2]string]string{}}
	op, err := t.add(ctx)
	if err != nil {
		t.dropDecoys()
		return nil, err
	}
	t.Name, t.sb = op.Sandbox.Name, op.Sandbox
	ts.Events.Mute(t.Name, true)
	ts.Access.Hide(t.sb, options.Quiet)
	if err := op.Run(func(op *sandbox.Operation) error { return t.start(ctx, op) }); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// add puts the sandbox in the session, and returns its first operation.
func (t *Trial) add(ctx context.Context) (*sandbox.Operation, error) {
	draft, err := t.all.draft(ctx, t.options)
	if err != nil {
		return nil, err
	}
	if draft.Source, err = t.newSource(draft.Project, t.options.Overlay); err != nil {
		return nil, err
	}
	draft.Stem = sandbox.NameAfter(fmt.Sprintf("%.28s-%s", draft.Stem, t.options.Purpose))
	record := &draft.Record
	// With no BackendSetting, it stays on this back end whatever the files come to say.
	record.BackendSetting, record.ThrowAway, record.Forked, record.Agent = "", true, true, cmp.Or(t.options.Agent, record.Agent)
	return t.all.Sandboxes.Add(ctx, draft)
}

func (ts *Trials) draft(ctx context.Context, options Options) (none sandbox.Draft, err error) {
	if options.Beside != nil {
		draft := options.Beside.DraftFork()
		draft.Record.Authority = string(options.Authority)
		return draft, nil
	} else if options.Sandbox != "" {
		parent, err := ts.Sandboxes.Get(options.Sandbox)
		if err != nil {
			return none, err
		}
		return parent.DraftFork(), nil
	}
	p, err := ts.project(ctx, options)
	if err != nil {
		return none, err
	}
	return ts.Sandboxes.Draft(ctx, p, options.Host, cmp.Or(options.Backend, p.Trusted().Backend))
}

func (ts *Trials) project(ctx context.Context, options Options) (*project.Project, error) {
	if options.Dir != "" {
		return ts.Projects.OpenTrusted(ctx, options.Dir)
	}
	return ts.Projects.OpenFileless(ctx, options.Files)
}

func (t *Trial) start(ctx context.Context, op *sandbox.Operation) error {
	if options := t.options; options.Sandbox != "" {
		op.Step("Forking %s", options.Sandbox)
		if err := t.all.Sandboxes.Operate(ctx, options.Sandbox, func(parent *sandbox.Operation) error {
			if options.Files != "" {
				return parent.InheritAccess(op)
			}
			return parent.CopyInto(op, options.From, options.Panes)
		}); err != nil {
			return err
		}
	}
	if err := op.Register(); err != nil {
		return err
	}
	return op.Start(ctx)
}

// SetOverlay replaces the overlay, and closes what the new one forbids. A decoy
// with the same label and value keeps its token, its pin and its revocation.
func (t *Trial) SetOverlay(overlay Overlay) error {
	source, err := t.newSource(t.sb.Project, overlay)
	if err != nil {
		return err
	}
	return t.sb.SetSource(source)
}

// Lease returns the lease whose token is in a variable, for revoking and renewing it.
func (t *Trial) Lease(variable string) (lease.Lease, error) {
	leases := t.all.Access.Broker.List()
	if i := slices.IndexFunc(leases, func(l lease.Lease) bool { return l.Sandbox == t.Name && l.Env == variable }); i >= 0 {
		return leases[i], nil
	}
	return lease.Lease{}, fmt.Errorf("%s has no lease in $%s", t.Name, variable)
}

// AwaitSignIn has hosts take only the tokens of the next sign-in, as those of an
// agent on a subscription do. That lasts until its settings are next applied.
func (t *Trial) AwaitSignIn(hosts ...string) error {
	return errors.Join(t.all.Access.Broker.ForgetSignIn(t.Name), t.all.Access.Broker.SetSignInHosts(t.Name, hosts))
}

// Decisions returns all that its gateway has decided, oldest first.
func (t *Trial) Decisions() ([]egress.Decision, error) { return t.all.Access.Log.History(t.Name) }

// Link returns the way into the guest until its next boot, and the environment of its programs.
func (t *Trial) Link(ctx context.Context) (*link.Client, []string, error) {
	conn, err := t.all.Sandboxes.Connected(ctx, t.Name)
	if err != nil {
		return nil, nil, err
	}
	return conn.Link, conn.Environment(), nil
}

// UnlessPaused returns a context that also ends when it is paused for want of disk.
func (t *Trial) UnlessPaused(ctx context.Context) (context.Context, context.CancelFunc, error) {
	conn, err := t.all.Sandboxes.Connected(ctx, t.Name)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := conn.UnlessPaused(ctx)
	return ctx, cancel, nil
}

// Machine is nil unless it is connected.
func (t *Trial) Machine() vm.Machine {
	if conn := t.sb.Conn(); conn != nil {
		return conn.Machine
	}
	return nil
}

// Keep makes it an ordinary fork, with its snapshots and log, that Close leaves
// alone. The overlay ends, and only Close may be called afterwards.
func (t *Trial) Keep(ctx context.Context) error {
	return t.sb.Operate(ctx, func(op *sandbox.Operation) error {
		if err := op.KeepMachine(); err != nil {
			return err
		}
		if err := op.Update(func(record *store.Sandbox) { record.ThrowAway = false }); err != nil {
			return err
		}
		t.all.Events.Mute(t.Name, false)
		t.all.Access.Hide(t.sb, false)
		wasRunning := t.sb.Conn() != nil
		op.Disconnect("its trial is over") // The next gateway has the host's own network and roots.
		if err := t.sb.SetSource(t.sb.Project); err != nil || !wasRunning {
			return err
		}
		return op.Start(op.Context())
	})
}

// Close destroys it, unless it was kept. It works after any context has ended.
func (t *Trial) Close() error {
	defer t.dropDecoys()
	if !t.sb.Record().ThrowAway {
		return nil
	}
	return t.all.Sandboxes.Discard(context.Background(), t.sb)
}

func (t *Trial) dropDecoys() {
	for _, name := range t.secrets {
		t.all.Access.Broker.DropDecoy(name)
	}
}

// DecoyDir is a folder for those of a trial's files that are the same each time.
func (ts *Trials) DecoyDir() string { return filepath.Join(ts.Home.State, "decoys") }
