//go:build linux

package jail

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/fault"
	"cohort/vm/guest/procfs"
	"cohort/vm/hostfs"
	"cohort/vm/hostproc"
	"cohort/vm/jail/cgroup"
	"cohort/vm/jail/stage"
	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
	"cohort/vm/link"
	"cohort/vm/problem"
	"cohort/vm/safetext"
	"cohort/vm/statedir"
)

// bootWait allows for a busy host, and for emptying a large /tmp.
const bootWait = 2 * time.Minute

// TrialSize is enough for a machine with nothing in it but the guest.
var TrialSize = vm.Resources{CPUs: 1, MemoryBytes: 256 << 20}

// Probe implements vm.Backend. A runtime can be installed and still refuse this
// host, so each is tried on a machine with nothing in it but the guest.
func (b *Backend) Probe(ctx context.Context) (vm.Isolation, error) {
	_, err := b.workingRuntime(ctx)
	return b.isolation(), err
}

func (b *Backend) workingRuntime(ctx context.Context) (Runtime, error) {
	b.probing.Lock()
	defer b.probing.Unlock()
	if b.runtime != nil {
		return *b.runtime, nil
	}
	runtimes, missing := b.driver.Runtimes()
	ids, err := b.ids()
	if err != nil {
		return Runtime{}, errors.Join(missing, err)
	}
	for _, runtime := range runtimes {
		failure := b.try(ctx, runtime, ids)
		if failure == nil {
			b.runtime = &runtime
			return runtime, nil
		}
		if errors.Is(failure, syscall.ENOSPC) { // which is no fault of the runtime's
			return Runtime{}, problem.New("%w", failure).Hint("Free some space, as with `cohort snapshots NAME --rm LABEL`")
		}
		err = errors.Join(err, fmt.Errorf("%s does not run here: %w", runtime.Name, failure))
	}
	return Runtime{}, errors.Join(userns.Explain(err), missing) // once, not for each runtime
}

func (b *Backend) try(ctx context.Context, runtime Runtime, ids userns.IDs) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, bootWait, fmt.Errorf("no answer in %v", bootWait))
	defer cancel()
	b.removeStaleProbes(ctx)
	f, err := b.folder(vm.ID(fmt.Sprintf(trialID+"%s", os.Getpid(), vm.NewID())))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.remove(context.WithoutCancel(ctx), f)) }()
	if err := errors.Join(f.create(ids), os.Mkdir(f.image(), 0o700), os.Chmod(f.image(), 0o755)); err != nil {
		return err
	}
	boot := Boot{Root: f.image(), Trial: true, Spec: vm.Spec{ThrowAway: true, Resources: TrialSize}}
	order, command, err := b.prepare(ctx, f, ids, runtime, boot)
	if err != nil {
		return err
	}
	defer command.Extra.Close()
	_, err = stage.Task.Run(ctx, command, order)
	return err
}

// trialID starts the id of a trial's machine, with the process that made it.
const trialID = "trial-%d-"

// removeStaleProbes removes what a process that died in a trial has left.
func (b *Backend) removeStaleProbes(ctx context.Context) {
	entries, _ := os.ReadDir(filepath.Join(b.options.Dir, "machines")) // there may be none yet
	for _, entry := range entries {
		var pid int
		if _, err := fmt.Sscanf(entry.Name(), trialID, &pid); err != nil {
			continue
		}
		if state := procfs.State(pid); state == 0 || state == 'Z' { // Its parent may never collect it.
			_ = b.Remove(ctx, vm.ID(entry.Name())) // the next trial tries again
		}
	}
}

// prepare makes a new run's files. The caller closes the command's Extra.
func (b *Backend) prepare(ctx context.Context, f folder, ids userns.IDs, runtime Runtime, boot Boot) (stage.Launch, userns.Command, error) {
	order, command := stage.Launch{Disk: f.disk(), Lower: boot.Lower, Link: !runtime.GuestListens}, userns.Command{IDs: ids, Isolated: true}
	boot.Guest, boot.LinkDir = filepath.Join(f.shared(), "cohort-guest"), string(f.link())
	err := errors.Join(f.dropTally(), untrusted.Remove(ctx, ids, boot.LinkDir), os.RemoveAll(f.runDir()), untrusted.MakeFolder(boot.LinkDir), os.MkdirAll(f.shared(), 0o700))
	if err != nil {
		return order, command, err
	}
	if order.LargestAllocation, err = diskguard.LargestAllocation(f.disk(), boot.DiskBytes); err != nil {
		return order, command, err
	}
	if err := Share(ctx, b.options.Guest, boot.Guest); err != nil {
		return order, command, err
	}
	if boot.Volumes, err = ShareVolumes(ctx, boot.Volumes, f.shared()); err != nil {
		return order, command, err
	}
	if order.Plan, err = runtime.Plan(boot); err == nil && order.Link {
		command.Extra, err = f.link().Listen(socketName)
	}
	return order, command, err
}

// Start implements vm.Backend.
func (b *Backend) Start(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) (vm.Machine, error) {
	f, made, err := b.open(id)
	if err != nil {
		return nil, err
	}
	ids := made.IDs
	if m, err := b.attach(f); err == nil {
		m.Release()
		return nil, errors.New("the machine is already running")
	} else if !errors.Is(err, vm.ErrStopped) {
		return nil, err
	}
	runtime, err := b.workingRuntime(ctx)
	if err != nil {
		return nil, err
	}
	root, lock, err := b.root(ctx, f, ids, spec.Image, report)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if len(made.Layers) > 0 {
		b.layers().Fold(ctx) // While it ran, its layers had to stay as they were.
	}
	unlock, err := hostfs.Lock(string(f)) // See folder.use.
	if err != nil {
		return nil, err
	}
	defer unlock()
	lower, err := b.lowerFolders(ctx, f, made, report)
	if err != nil {
		return nil, err
	}
	report(vm.Step{Text: "Starting"})
	order, command, err := b.prepare(ctx, f, ids, runtime, Boot{Spec: spec, Root: root, Lower: lower})
	if err != nil {
		return nil, err
	}
	r, err := spawn(f, order, command, lock, spec.Resources)
	if err != nil {
		return nil, errors.Join(err, r.end(), f.halt())
	}
	if limits := r.Cgroup.Unenforced(); len(limits) > 0 {
		report(vm.Step{Warning: true, Routine: true, Text: fmt.Sprintf("The sandbox has no limit on %s, as this user has no cgroup for that\n"+
			"With systemd, run `cohort daemon stop`, then `systemd-run --user --scope cohort ls`, and restart the sandbox", strings.Join(limits, ", "))})
	}
	fault.Point("jail.start.spawned")
	m, err := b.await(ctx, f, r, spec.DiskBytes)
	if err != nil {
		err = errors.Join(fmt.Errorf("%s did not start: %w", runtime.Name, err), f.halt())
		if console := hostproc.ReadConsole(f.runDir()); console != "" {
			err = problem.New("%w", err).Detail("Its last lines:\n%s", safetext.Lines(console))
		}
		return nil, err
	}
	return m, nil
}

// root returns f's unpacked image and the lock that keeps it, if f has an image.
func (b *Backend) root(ctx context.Context, f folder, ids userns.IDs, ref string, report vm.Progress) (string, *os.File, error) {
	if b.driver.HostTools {
		return "", nil, nil
	}
	img, err := b.images.Open(ctx, string(f), b.options.Images, ref, report, func() error { return nil })
	if err != nil {
		return "", nil, err
	}
	t, err := openTrees(b.options.Trees)
	if err != nil {
		return "", nil, err
	}
	return t.use(ctx, img, ids, report)
}

// spawn starts the helper and its drain, and records both before the helper acts.
// The drain holds lock for as long as the machine runs.
func spawn(f folder, order stage.Launch, command userns.Command, lock *os.File, size vm.Resources) (r run, err error) {
	defer command.Extra.Close() // or a guest that has died would seem to be listening
	// Each run has its own cgroup, so that clearing up after one cannot harm the next.
	r = run{Versioned: statedir.Current, Cgroup: cgroup.Place("cohort-" + filepath.Base(string(f)) + "-" + string(vm.NewID()[:6]))}
	if order.Link {
		order.CgroupFiles = r.Cgroup.Files()
	}
	var console *os.File
	if r.Drain, console, err = hostproc.StartDrain(f.runDir(), lock); err != nil {
		return r, err
	}
	defer console.Close()
	err = stage.Task.Start(command, order, console, func(pid int) (err error) {
		fault.Point("jail.start.forked")
		if r.First, err = hostproc.Identify(pid); err != nil {
			return err
		}
		if err := statedir.WriteRecord(f.runRecord(), r); err != nil {
			return err
		}
		if err = r.Cgroup.Create(size, !order.Link); err == nil {
			err = r.Cgroup.Add(pid)
		}
		if err != nil {
			return fmt.Errorf("cannot limit the sandbox: %w", err)
		}
		return nil
	})
	return r, err
}

// await returns the machine once its guest answers.
func (b *Backend) await(ctx context.Context, f folder, r run, diskBytes int64) (*machine, error) {
	r.Answered = true
	m, err := watch(b.isolation(), f, r)
	if err != nil {
		return nil, errEnded
	}
	if err = WaitForGuest(ctx, m); err == nil {
		err = m.guard(diskBytes) // No program has run yet.
	}
	if err == nil {
		err = statedir.WriteRecord(f.runRecord(), r)
	}
	if err != nil {
		m.Release()
		return nil, err
	}
	return m, nil
}

// WaitForGuest waits until a machine's guest answers, or the machine ends.
func WaitForGuest(ctx context.Context, m vm.Machine) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		select {
		case <-m.Done():
			end(errEnded)
		case <-time.After(bootWait):
			end(fmt.Errorf("no answer in %v", bootWait))
		case <-ctx.Done():
		}
	}()
	client, err := link.Connect(ctx, m.Dial, nil)
	if err == nil {
		client.Close()
	} else if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return err
}
