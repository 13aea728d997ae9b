// Package hosts has the machines that sandboxes run on, this one, those that
// ssh reaches and clusters, and finds a back end on them. Hosts owns the connections,
// under its own lock. It starts no goroutines of its own.
package hosts

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"cohort/session/config"
	"cohort/session/config/preset"
	"cohort/session/events"
	"cohort/session/home"
	"cohort/vm"
	"cohort/vm/backends"
	"cohort/vm/image"
	"cohort/vm/kube"
	"cohort/vm/remote"
)

// Hosts is one session's machines. Their name is that for ssh, a cluster's full one, or "" for this machine.
type Hosts struct {
	// Context ends the attempts to connect.
	Context context.Context
	Home    home.Home
	Events  *events.Hub
	// Backends are those that need no ssh. One that has a Host stands in for that host.
	Backends backends.List
	User     func() config.User

	mu                   sync.Mutex
	byName               map[string]host
	latest               string // the host that the user last named
	sshAgent, kubeconfig string
}

// A host is a machine that ssh reaches, or a cluster.
type host interface {
	vm.Host
	Backend(vm.Descriptor) vm.Backend
	Check(context.Context) (remote.Installation, error)
	Registries(context.Context) (image.Registries, error)
	Close()
}

// Stored turns a host as the user wrote it into its name.
func Stored(written string) string {
	if written == config.ThisMachine {
		return ""
	}
	return written
}

// UseSSHAgent makes ssh use a client's agent, as the daemon outlives the login that started it.
func (h *Hosts) UseSSHAgent(socket string) {
	if _, err := os.Stat(socket); err == nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.sshAgent = socket
	}
}

func (h *Hosts) sshEnvironment() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sshAgent == "" {
		return nil
	}
	return append(os.Environ(), "SSH_AUTH_SOCK="+h.sshAgent)
}

// Close ends the connections. The hosts' machines run on.
func (h *Hosts) Close() {
	for _, host := range h.known() {
		host.Close()
	}
}

func (h *Hosts) known() map[string]host {
	h.mu.Lock()
	defer h.mu.Unlock()
	return maps.Clone(h.byName)
}

// remote returns the host with a full name. It does not connect.
func (h *Hosts) remote(name string) (host, error) {
	if err := config.CheckHost(name); err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byName[name] != nil {
		return h.byName[name], nil
	}
	identity, err := h.identity()
	if err != nil {
		return nil, err
	}
	if h.byName == nil {
		h.byName = map[string]host{}
	}
	// Two names for one machine must not take each other's place there.
	owner, images := fmt.Sprintf("%.8x", sha256.Sum256([]byte(identity+name))), image.NewCache(h.Home.Cache)
	if kube.IsCluster(name) {
		h.byName[name] = kube.NewCluster(h.Context, kube.Options{
			Name: name, Owner: owner, Dir: filepath.Join(h.Home.Machines("kube"), owner), Images: images, Binaries: binariesFor,
			Kubeconfig: h.latestKubeconfig, Settings: func() kube.Settings { return h.User().ClusterSettings(name) }, Changed: h.Events.Changed,
		})
	} else {
		h.byName[name] = remote.NewHost(h.Context, remote.Options{
			Name: name, Owner: owner, Images: images, Binaries: binariesFor, Env: h.sshEnvironment, Changed: h.Events.Changed,
		})
	}
	return h.byName[name], nil
}

// identity tells this home from others that use the same account on a host. Like
// a disk, it is kept outside the database, and outlasts the loss of that.
func (h *Hosts) identity() (string, error) {
	path := h.Home.Machines("identity")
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

// backendsOn lists a host's back ends. It does not connect.
func (h *Hosts) backendsOn(name string) (backends.List, error) {
	all := slices.DeleteFunc(slices.Clone(h.Backends), func(b backends.Backend) bool { return b.HostName() != name })
	if name == "" || len(all) > 0 {
		return all, nil
	}
	host, err := h.remote(name)
	if err != nil {
		return nil, err
	}
	for _, traits := range backends.All {
		traits.Host = host
		all = append(all, backends.Backend{Descriptor: traits, Driver: host.Backend(traits)})
	}
	return all, nil
}

// Backend looks up the back end that a record names. It does not connect.
func (h *Hosts) Backend(host, name string) (backends.Backend, error) {
	all, err := h.backendsOn(host)
	if err != nil {
		return backends.Backend{}, err
	}
	return all.Named(name)
}

// Choose is backends.List.Choose on the host that the user wrote, or else on their usual one.
func (h *Hosts) Choose(ctx context.Context, host, name string, floor vm.Tier) (backends.Backend, vm.Isolation, error) {
	host, err := FullName(Stored(cmp.Or(host, h.User().Host)), h.latestKubeconfig())
	if err != nil {
		return backends.Backend{}, vm.Isolation{}, err
	}
	all, err := h.backendsOn(host)
	if err == nil && host != "" {
		h.announce(ctx, "Reaching ", host)
		err = all[0].Host.Reach(ctx)
	}
	if err != nil {
		return backends.Backend{}, vm.Isolation{}, err
	}
	caller := vm.ProgressOf(ctx)
	return all.Choose(vm.WithProgress(ctx, func(step vm.Step) {
		if caller(step); step.Warning {
			h.Events.Notify(events.Warning("", step))
		}
	}), name, floor)
}

// announce shows a step on a host that the user has named, and remembers that host.
func (h *Hosts) announce(ctx context.Context, doing, host string) {
	vm.ProgressOf(ctx)(vm.Step{Text: doing + host})
	h.mu.Lock()
	defer h.mu.Unlock()
	h.latest = host
}

// Registries says where the default image's package managers download. A Mac
// that uses a host asks that, and so need not build the image.
func (h *Hosts) Registries(ctx context.Context) (preset.Registries, error) {
	name := h.likeliest()
	if name == "" || runtime.GOOS == "linux" && len(h.Backends) > 0 {
		img, err := image.NewCache(h.Home.Cache).Default(ctx, func(vm.Step) {})
		return preset.Registries(img.Registries), err
	}
	host, err := h.remote(name)
	if err != nil {
		return preset.Registries{}, err
	}
	registries, err := host.Registries(ctx)
	return preset.Registries(registries), err
}

// likeliest is the host that the user last named, or their usual one, or any that has a sandbox.
func (h *Hosts) likeliest() string {
	usual, _ := FullName(Stored(h.User().Host), h.latestKubeconfig()) // Choose reports one that is wrong.
	h.mu.Lock()
	defer h.mu.Unlock()
	return cmp.Or(append([]string{h.latest, usual}, slices.Sorted(maps.Keys(h.byName))...)...)
}

// Check reaches a host, and compares its binaries with those here.
func (h *Hosts) Check(ctx context.Context, name string) (remote.Installation, error) {
	host, err := h.remote(name)
	if err != nil {
		return "", err
	}
	h.announce(ctx, "Reaching ", name)
	return host.Check(ctx)
}

// InstallOptions says where to install Cohort.
type InstallOptions struct {
	Host string
	// Registry and Image are for a cluster. See kube.Cluster.Install.
	Registry, Image string
}

// Install copies the binaries to a host, or pushes the image of a cluster's pods.
func (h *Hosts) Install(ctx context.Context, options InstallOptions) error {
	host, err := h.remote(options.Host)
	if err != nil {
		return err
	}
	h.announce(ctx, "Installing Cohort for ", options.Host)
	if cluster, ok := host.(*kube.Cluster); ok {
		return cluster.Install(ctx, options.Registry, options.Image, h.Home.Cache, vm.ProgressOf(ctx))
	}
	return host.(*remote.Host).Install(ctx)
}
