//go:build linux

package container

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"cohort/vm"
	"cohort/vm/jail"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// An Engine is the user's docker, or podman in tests, and the runtime to ask it for.
type Engine struct {
	Program string `json:"program"`
	Runtime string `json:"runtime"`
}

// Kata runs machines as containers of the user's engine, which also holds their
// disks. Its folder for each has machine.json, and the files that it mounts.
type Kata struct {
	options jail.Options
	// standIn is an engine whose runtime need not be Kata.
	standIn *Engine

	probing sync.Mutex
	found   *placement
}

// placement is an engine that works, and what it was seen to give.
type placement struct {
	Engine    Engine       `json:"engine"`
	Isolation vm.Isolation `json:"isolation"`
}

var _ interface {
	vm.Backend
	vm.Copier
} = (*Kata)(nil)

// NewKata returns the `kata` back end. It touches no file.
func NewKata(options jail.Options) *Kata { return &Kata{options: options} }

// Name implements vm.Backend.
func (k *Kata) Name() string { return "kata" }

// Probe implements vm.Backend.
func (k *Kata) Probe(ctx context.Context) (vm.Isolation, error) {
	p, err := k.place(ctx)
	return p.Isolation, err
}

// kataOnDocker is the only pair that is offered. Kata does not support podman.
var kataOnDocker = Engine{"docker", "io.containerd.kata.v2"}

func (k *Kata) place(ctx context.Context) (placement, error) {
	k.probing.Lock()
	defer k.probing.Unlock()
	if k.found != nil {
		return *k.found, nil
	}
	engine := *cmp.Or(k.standIn, &kataOnDocker)
	_, noEngine := exec.LookPath(engine.Program)
	if _, noKata := exec.LookPath("containerd-shim-kata-v2"); k.standIn == nil && (noEngine != nil || noKata != nil) {
		return placement{}, problem.New("no docker with containerd-shim-kata-v2 is installed").
			Hint("On Fedora, run: sudo dnf install kata-containers moby-engine\nElsewhere, install docker and a release of Kata Containers. It needs KVM")
	}
	isolation, err := k.try(ctx, engine)
	if err == nil && k.standIn == nil && isolation.Tier < vm.TierVM {
		err = errors.New("its containers share the host's kernel, so that runtime is not Kata")
	}
	if err != nil {
		return placement{}, fmt.Errorf("%s --runtime %s does not work: %w", engine.Program, engine.Runtime, err)
	}
	k.found = &placement{engine, isolation}
	return *k.found, nil
}

// try runs the guest in an empty image. Only a runtime that is called Kata, and
// that shows another kernel than the host's, counts as a virtual machine.
func (k *Kata) try(ctx context.Context, e Engine) (_ vm.Isolation, err error) {
	ours, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return vm.Isolation{}, err
	}
	tag := "localhost/cohort-trial:" + string(vm.NewID())
	const emptyTar = 1024
	if _, err := e.run(ctx, bytes.NewReader(make([]byte, emptyTar)), "import", "-", tag); err != nil {
		return vm.Isolation{}, err
	}
	defer func() { err = errors.Join(err, e.do(context.WithoutCancel(ctx), "rmi", tag)) }()
	guest, err := filepath.Abs(k.options.Guest)
	if err != nil {
		return vm.Isolation{}, err
	}
	flags, err := e.flags(vm.Spec{Resources: jail.TrialSize}, guest)
	if err != nil {
		return vm.Isolation{}, err
	}
	theirs, err := e.run(ctx, nil, slices.Concat([]string{"run", "--rm"}, flags, []string{tag, "engine", "trial"})...)
	if strings.Contains(e.Runtime, "kata") && theirs != "" && theirs != strings.TrimSpace(string(ours)) {
		return vm.Isolation{Tier: vm.TierVM}, err
	}
	return vm.Isolation{Tier: vm.TierContainer}, err
}

// run returns what one of the engine's commands prints.
func (e Engine) run(ctx context.Context, stdin io.Reader, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, e.Program, args...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = stdin, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", problem.New("%s %s: %w", e.Program, args[0], err).Detail("%s", safetext.Lines(strings.TrimSpace(stderr.String())))
	}
	return strings.TrimSpace(string(out)), nil
}

func (e Engine) do(ctx context.Context, args ...string) error {
	_, err := e.run(ctx, nil, args...)
	return err
}

// state is that of the container called name, such as "running"; empty if there is none.
func (e Engine) state(ctx context.Context, name string) (string, error) {
	state, err := e.run(ctx, nil, "container", "inspect", "--format", "{{.State.Status}}", name)
	if err != nil && strings.Contains(strings.ToLower(err.Error()), "no such container") {
		return "", nil
	}
	return state, err
}

func (e Engine) hasImage(ctx context.Context, tag string) (bool, error) {
	id, err := e.run(ctx, nil, "images", "--quiet", tag)
	return id != "", err
}

// kill ends the container called name as a power cut would, if it runs.
func (e Engine) kill(ctx context.Context, name string) error {
	_ = e.unpause(ctx, name) // Some engines kill no container that is paused.
	killErr := e.do(ctx, "kill", name)
	if killErr == nil {
		return e.do(ctx, "wait", name)
	}
	state, err := e.state(ctx, name)
	if state == "running" || state == "paused" {
		return killErr
	}
	return err
}

// remove deletes the container called name, if there is one.
func (e Engine) remove(ctx context.Context, name string) error {
	if state, err := e.state(ctx, name); err != nil || state == "" {
		return err
	}
	_ = e.kill(ctx, name) // It spares podman's wait for a clean end; rm reports what matters.
	return e.do(ctx, "rm", "--force", name)
}
