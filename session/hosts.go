package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"cohort/session/config"
	"cohort/session/home"
	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/remote"
)

// hosts has the other machines that sandboxes run on. Its lock is taken inside m.mu, if at all.
type hosts struct {
	mu       sync.Mutex
	byName   map[string]*remote.Host
	latest   *remote.Host // the one that was last named
	sshAgent string
}

// UseSSHAgent makes ssh use a client's agent, as the daemon outlives the login that started it.
func (m *Manager) UseSSHAgent(socket string) {
	if _, err := os.Stat(socket); err == nil {
		m.hosts.mu.Lock()
		defer m.hosts.mu.Unlock()
		m.hosts.sshAgent = socket
	}
}

func (all *hosts) sshEnvironment() []string {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.sshAgent == "" {
		return nil
	}
	return append(os.Environ(), "SSH_AUTH_SOCK="+all.sshAgent)
}

func (all *hosts) close() {
	all.mu.Lock()
	open := slices.Collect(maps.Values(all.byName))
	all.mu.Unlock()
	for _, host := range open {
		host.Close()
	}
}

// host returns the machine that ssh knows by a name. It does not connect.
func (m *Manager) host(name string) (*remote.Host, error) {
	if err := remote.CheckName(name); err != nil {
		return nil, err
	}
	m.hosts.mu.Lock()
	defer m.hosts.mu.Unlock()
	if m.hosts.byName[name] == nil {
		identity, err := m.identity()
		if err != nil {
			return nil, err
		}
		if m.hosts.byName == nil {
			m.hosts.byName = map[string]*remote.Host{}
		}
		m.hosts.byName[name] = remote.NewHost(m.ctx, remote.Options{
			// Two names for one machine must not take each other's place there.
			Name: name, Owner: fmt.Sprintf("%.8x", sha256.Sum256([]byte(identity+name))),
			Images: image.NewCache(m.home.Cache), Binaries: binariesFor, Env: m.hosts.sshEnvironment, Changed: m.audience.changed,
		})
	}
	m.hosts.latest = m.hosts.byName[name]
	return m.hosts.latest, nil
}

// identity tells this home from others that use the same account on a host. Like
// a disk, it is kept outside the database, and outlasts the loss of that.
func (m *Manager) identity() (string, error) {
	path := m.home.Machines("identity")
	stored, err := os.ReadFile(path)
	if len(stored) > 0 || err != nil && !errors.Is(err, os.ErrNotExist) {
		return string(stored), err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return "", err
	}
	identity := rand.Text()
	_, err = file.WriteString(identity)
	return identity, errors.Join(err, file.Sync(), file.Close())
}

// binariesFor returns the folder of the programs for a platform: this program's
// own, or the one that a release has for another.
func binariesFor(platform string) string {
	guest, _ := guestBinary() // Without it, the programs are reported missing.
	if platform == runtime.GOOS+"-"+runtime.GOARCH {
		return filepath.Dir(guest)
	}
	return filepath.Join(filepath.Dir(guest), "..", "lib", "cohort", platform)
}

// backendsOn lists a host's back ends, or for "" this machine's.
func (m *Manager) backendsOn(name string) (backends, error) {
	if name == "" {
		return m.backends, nil
	}
	host, err := m.host(name)
	if err != nil {
		return nil, err
	}
	return host.Backends(), nil
}

func (m *Manager) backendOn(host, name string) (vm.Backend, error) {
	all, err := m.backendsOn(host)
	if err != nil {
		return nil, err
	}
	return all.named(name)
}

// hostOf is nil for a back end of this machine's.
func hostOf(backend vm.Backend) *remote.Host {
	if far, ok := backend.(remote.Backend); ok {
		return far.Host()
	}
	return nil
}

// hostName is empty for a back end of this machine's, and so is hostArch.
func hostName(backend vm.Backend) string {
	if host := hostOf(backend); host != nil {
		return host.Name()
	}
	return ""
}

func hostArch(backend vm.Backend) string {
	if host := hostOf(backend); host != nil {
		return host.Arch()
	}
	return ""
}

// storedHost turns what the user wrote into what a record has.
func storedHost(written string) string {
	if written == config.ThisMachine {
		return ""
	}
	return written
}

// place names where a sandbox runs, in a sentence.
func place(host string) string { return cmp.Or(host, "this machine") }

// chooseBackend is backends.choose on the named host, or else on the user's usual one.
func (m *Manager) chooseBackend(ctx context.Context, host, name string, floor vm.Tier) (vm.Backend, vm.Isolation, error) {
	m.mu.Lock()
	host = storedHost(cmp.Or(host, m.user.Host))
	m.mu.Unlock()
	all, err := m.backendsOn(host)
	if err == nil && host != "" {
		vm.ProgressOf(ctx)(vm.Step{Text: "Reaching " + host})
		err = hostOf(all[0]).Reach(ctx)
	}
	if err != nil {
		return nil, vm.Isolation{}, err
	}
	caller := vm.ProgressOf(ctx)
	return all.choose(vm.WithProgress(ctx, func(step vm.Step) {
		if caller(step); step.Warning {
			m.notify(Notice{Text: step.Text, Problem: true})
		}
	}), name, floor)
}

// defaultRegistries asks the default image, which only Linux can make.
func (m *Manager) defaultRegistries(ctx context.Context) (image.Registries, error) {
	if len(m.backends) > 0 {
		img, err := image.NewCache(m.home.Cache).Default(ctx, func(vm.Step) {})
		return img.Registries, err
	}
	m.mu.Lock()
	usual := storedHost(m.user.Host)
	m.mu.Unlock()
	m.hosts.mu.Lock()
	host := m.hosts.latest
	m.hosts.mu.Unlock()
	if host == nil && usual == "" {
		return image.Registries{}, errNotLinux
	} else if host == nil {
		var err error
		if host, err = m.host(usual); err != nil {
			return image.Registries{}, err
		}
	}
	return host.Registries(ctx)
}

// CheckHost reaches a host, and compares its binaries with those here.
func (m *Manager) CheckHost(ctx context.Context, name string) (remote.Installation, error) {
	host, err := m.host(name)
	if err != nil {
		return "", err
	}
	vm.ProgressOf(ctx)(vm.Step{Text: "Reaching " + name})
	return host.Check(ctx)
}

// InstallHost copies the binaries to a host.
func (m *Manager) InstallHost(ctx context.Context, name string) error {
	host, err := m.host(name)
	if err != nil {
		return err
	}
	vm.ProgressOf(ctx)(vm.Step{Text: "Copying Cohort to " + name})
	return host.Install(ctx)
}

// DiagnoseHost returns what `cohort doctor` prints on a host. It needs no daemon.
func DiagnoseHost(ctx context.Context, name string, asJSON bool) (report string, healthy bool, err error) {
	if err := remote.CheckName(name); err != nil {
		return "", false, err
	}
	host := remote.NewHost(ctx, remote.Options{Name: name})
	defer host.Close()
	return host.Doctor(ctx, asJSON)
}

// ServeHost lends this machine's back ends to the daemon at the other end of in and out.
func ServeHost(ctx context.Context, h home.Home, owner string, in io.Reader, out io.Writer) error {
	if _, err := hex.DecodeString(owner); err != nil || owner == "" {
		return fmt.Errorf("%q is not an owner's id\nThis command is for another machine's Cohort to run. There, use --host", owner)
	}
	h.Owner = owner
	all, err := newBackends(h)
	if err != nil {
		return err
	}
	return remote.Serve(ctx, in, out, remote.Local{
		Dir: h.Machines(""), Backends: all, Images: image.NewCache(h.Cache), Binaries: binariesFor(runtime.GOOS + "-" + runtime.GOARCH),
	})
}
