package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"cohort/session/agent"
	"cohort/session/config"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/backends"
	"cohort/vm/egress"
	"cohort/vm/lease"
	"cohort/vm/link"
)

// TrialOptions describes a throw-away sandbox. Sandbox or Dir says whose
// settings it has. With neither, Files is a project that has no cohort.toml.
type TrialOptions struct {
	// Purpose ends its name, as in "api-audit".
	Purpose string
	// Sandbox is forked as it is now, or as its snapshot From has it.
	Sandbox, From string
	// Dir is a trusted project, which gets a fresh machine on Backend, if that is set.
	Dir, Backend string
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
}

// A Trial is a sandbox that lasts until Close, or else until the
// next daemon starts. The Manager's methods take its Name like any other. Its
// own methods must not overlap, but for Link and Decisions.
type Trial struct {
	Name string

	m  *Manager
	sb *sandbox
	// secrets has the broker's name for each decoy, by label and value.
	secrets map[[2]string]string
}

// StartTrial makes and starts a throw-away sandbox. After an error, none is left.
func (m *Manager) StartTrial(ctx context.Context, options TrialOptions) (*Trial, error) {
	if _, err := agent.Load(m.home.Config, options.Agent); err != nil {
		return nil, err
	}
	t := &Trial{m: m, secrets: map[[2]string]string{}}
	staged, err := t.stage(options)
	var op *operation
	if err == nil {
		op, err = m.addTrial(ctx, options)
	}
	if err != nil {
		t.dropDecoys()
		return nil, err
	}
	t.Name, t.sb = op.sb.name, op.sb
	m.Events.Mute(t.Name, true)
	m.edit(func() { op.sb.staging, op.sb.record.Agent = staged, cmp.Or(options.Agent, op.sb.record.Agent) })
	if err := op.runInTurn(func(op *operation) error { return op.startTrial(ctx, options) }); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// addTrial adds the sandbox to the session, and returns its first operation.
func (m *Manager) addTrial(ctx context.Context, options TrialOptions) (*operation, error) {
	record := store.Sandbox{Authority: string(vm.NewID())}
	var p *project
	var backend backends.Backend
	var err error
	if options.Sandbox != "" {
		parent, err := m.sandbox(options.Sandbox)
		if err != nil {
			return nil, err
		}
		record, p, backend = m.recordOf(parent), parent.project, parent.backend
		record.Disk, record.Forwarded, record.Prepared, record.Task = store.Disk{}, nil, "", false
	} else {
		if options.Dir != "" {
			p, err = m.openTrustedProject(ctx, options.Dir)
		} else {
			p, err = &project{dir: options.Files, accepted: true, fileless: true}, m.readUserFiles(ctx)
		}
		if err != nil {
			return nil, err
		}
		settings := m.trustedSettings(p)
		if backend, record.Isolation, err = m.Hosts.Choose(ctx, "", cmp.Or(options.Backend, settings.Backend), settings.MinTier); err != nil {
			return nil, err
		}
		record.Name, record.Project, record.Backend = filepath.Base(p.dir), p.dir, backend.Name
	}
	// With no BackendSetting, it stays on this back end whatever the files come to say.
	record.Created, record.BackendSetting, record.ThrowAway, record.Forked = time.Now(), "", true, true
	m.mu.Lock()
	defer m.mu.Unlock()
	record.Name = firstFree(nameAfter(fmt.Sprintf("%.28s-%s", record.Name, options.Purpose)), m.nameTaken)
	return m.addSandbox(ctx, newSandbox(record, p, backend))
}

func (op *operation) startTrial(ctx context.Context, options TrialOptions) error {
	if options.Sandbox != "" {
		op.step("Forking %s", options.Sandbox)
		if err := op.operate(ctx, options.Sandbox, func(parent *operation) error {
			if options.Files != "" {
				return parent.handDown(op)
			}
			return parent.copyInto(op, options.From)
		}); err != nil {
			return err
		}
	}
	if err := op.register(); err != nil {
		return err
	}
	return op.start(ctx)
}

// stage checks an overlay, and gives the broker its decoys.
func (t *Trial) stage(options TrialOptions) (*staging, error) {
	if _, err := egress.Compile(options.Overlay.Rules); err != nil {
		return nil, err
	}
	staged := &staging{TrialOptions: options}
	for _, decoy := range options.Overlay.Credentials {
		secret, err := lease.NewSecret(decoy.Value)
		if err := cmp.Or(decoy.Validate(), err); err != nil {
			return nil, err
		}
		key := [2]string{decoy.Secret, decoy.Value}
		if t.secrets[key] == "" {
			t.secrets[key] = t.m.leases.NewDecoy(secret)
		}
		decoy.Secret = t.secrets[key]
		staged.decoys = append(staged.decoys, decoy.Credential)
	}
	return staged, nil
}

// SetOverlay replaces the overlay, and closes what the new one forbids. A decoy
// with the same label and value keeps its token, its pin and its revocation.
func (t *Trial) SetOverlay(overlay Overlay) error {
	options := t.m.stagingOf(t.sb).TrialOptions
	options.Overlay = overlay
	staged, err := t.stage(options)
	if err != nil {
		return err
	}
	return t.restage(staged)
}

func (t *Trial) restage(staged *staging) error {
	t.m.edit(func() { t.sb.staging = staged })
	if err := t.m.grantNetwork(t.sb); err != nil {
		return err
	}
	_, err := t.m.grantCredentials(t.sb)
	// This closes the tunnels to hosts that now have a credential.
	return errors.Join(err, t.m.grantNetwork(t.sb))
}

// Lease returns the lease whose token is in a variable, for Manager.Revoke and Manager.Renew.
func (t *Trial) Lease(variable string) (lease.Lease, error) {
	leases := t.m.leases.List()
	if i := slices.IndexFunc(leases, func(l lease.Lease) bool { return l.Sandbox == t.Name && l.Env == variable }); i >= 0 {
		return leases[i], nil
	}
	return lease.Lease{}, fmt.Errorf("%s has no lease in $%s", t.Name, variable)
}

// AwaitSignIn has hosts take only the tokens of the next sign-in, as those of an
// agent on a subscription do. That lasts until its settings are next applied.
func (t *Trial) AwaitSignIn(hosts ...string) error {
	return errors.Join(t.m.leases.ForgetSignIn(t.Name), t.m.leases.SetSignInHosts(t.Name, hosts))
}

// Decisions returns all that its gateway has decided, oldest first.
func (t *Trial) Decisions() ([]egress.Decision, error) { return t.m.log.History(t.Name) }

// Link returns the way into the guest until its next boot, and the environment of its programs.
func (t *Trial) Link(ctx context.Context) (*link.Client, []string, error) {
	_, conn, err := t.m.connected(ctx, t.Name)
	if err != nil {
		return nil, nil, err
	}
	return conn.link, t.m.environment(t.sb), nil
}

// Unenforced names the limits that the host does not set on it, if its back end can tell.
func (t *Trial) Unenforced() (limits []string, known bool) {
	t.m.mu.Lock()
	defer t.m.mu.Unlock()
	if capped, ok := t.sb.machine.(vm.Capped); ok {
		return capped.Unenforced(), true
	}
	return nil, false
}

// Keep makes it an ordinary fork, with its snapshots and log, that Close leaves
// alone. The overlay ends, and only Close may be called afterwards.
func (t *Trial) Keep(ctx context.Context) error {
	return t.m.operate(ctx, t.Name, func(op *operation) error {
		record := op.sb.record
		record.ThrowAway = false
		if err := op.commit(record); err != nil {
			return err
		}
		t.m.Events.Mute(t.Name, false)
		wasRunning := op.sb.conn != nil
		op.disconnect() // The next gateway has the host's own network and roots.
		if err := t.restage(nil); err != nil || !wasRunning {
			return err
		}
		return op.start(op.ctx)
	})
}

// Close destroys it, unless it was kept. It works after any context has ended.
func (t *Trial) Close() error {
	defer t.dropDecoys()
	t.m.mu.Lock()
	stays := t.sb.removed || !t.sb.record.ThrowAway
	t.m.mu.Unlock()
	if stays {
		return nil
	}
	return t.m.Remove(context.Background(), t.Name)
}

func (t *Trial) dropDecoys() {
	for _, name := range t.secrets {
		t.m.leases.DropDecoy(name)
	}
}

// DecoyDir is a folder for those of a trial's files that are the same each time.
func (m *Manager) DecoyDir() string { return filepath.Join(m.home.State, "decoys") }

// Settings returns what a sandbox would run with, as the files stand now.
func (m *Manager) Settings(ctx context.Context, name string) (config.Settings, error) {
	sb, err := m.sandbox(name)
	if err != nil {
		return config.Settings{}, err
	}
	_ = m.readFiles(ctx, sb.project) // A bad file leaves the last good settings, as it does for the sandbox.
	settings, _ := m.sandboxSettings(sb)
	return settings, nil
}
