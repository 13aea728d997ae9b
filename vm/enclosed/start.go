//go:build linux

package enclosed

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/enclosed/enter"
	"cohort/vm/guest/reserve"
	"cohort/vm/hostfs"
	"cohort/vm/hostproc"
	"cohort/vm/jail"
	"cohort/vm/jail/userns"
	"cohort/vm/problem"
	"cohort/vm/safetext"
	"cohort/vm/statedir"
)

// Probe implements vm.Backend. A runtime can be the right one and still lack what a
// sandbox needs, so it is tried on a machine with nothing in it but the guest.
func (b *Backend) Probe(ctx context.Context) (vm.Isolation, error) {
	err := b.runtime.check()
	if err == nil && !b.tried.Load() {
		if err = b.try(ctx); err != nil {
			err = fmt.Errorf("this pod on %s cannot hold a sandbox: %w", b.runtime.title, err)
		}
		b.tried.Store(err == nil)
	}
	return b.isolation(), err
}

func (b *Backend) try(ctx context.Context) (err error) {
	dir, err := os.MkdirTemp("", "cohort-trial-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	f := folder(dir)
	if err := errors.Join(os.Mkdir(f.root(), 0o755), os.Mkdir(f.tmp(), 0o755)); err != nil {
		return err
	}
	socket, err := hostfs.Untrusted(dir).Listen(socketName)
	if err != nil {
		return err
	}
	defer socket.Close()
	order, err := b.order(f, run(dir), jail.TrialSize)
	if err != nil {
		return err
	}
	order.Args = append(order.Args, "trial")
	_, err = enter.Task.Run(ctx, command(socket), order)
	return err
}

func (b *Backend) order(f folder, r run, size vm.Resources) (enter.Order, error) {
	order := enter.Order{Root: f.root(), Tmp: f.tmp(), Guest: b.options.Guest, MemoryBytes: size.MemoryBytes, Args: []string{"enclosed"}, Env: []string{"HOME=/"}}
	if !b.runtime.gVisor {
		return order, nil
	}
	order.Args, order.Empty = []string{"enclosed-gvisor"}, filepath.Join(string(r), "empty")
	order.Env = append(order.Env, fmt.Sprint(reserve.MemoryEnv, "=", size.MemoryBytes)) // gVisor kills no program when memory is short, so the guest must.
	return order, os.Mkdir(order.Empty, 0o755)
}

func command(socket *os.File) userns.Command {
	return userns.Command{IDs: userns.CallerAsRoot(), Isolated: true, Extra: socket}
}

// Start implements vm.Backend.
func (b *Backend) Start(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) (vm.Machine, error) {
	if err := b.runtime.check(); err != nil {
		return nil, err
	}
	f, err := b.open(id)
	if err != nil {
		return nil, err
	}
	if m, err := b.attach(f); err == nil {
		m.Release()
		return nil, errors.New("the machine is already running")
	} else if !errors.Is(err, vm.ErrStopped) {
		return nil, err
	}
	if err := f.unpackCopy(ctx, b.syncsEach(spec), report); err != nil {
		return nil, err
	}
	report(vm.Step{Text: "Starting"})
	order, err := b.prepare(ctx, f, spec)
	if err != nil {
		return nil, err
	}
	m, err := b.boot(ctx, f, order, spec.DiskBytes)
	if err != nil {
		err = errors.Join(fmt.Errorf("the sandbox did not start: %w", err), f.run().end())
		if console := hostproc.ReadConsole(string(f.run())); console != "" {
			err = problem.New("%w", err).Detail("Its last lines:\n%s", safetext.Lines(console))
		}
		return nil, err
	}
	return m, nil
}

// prepare makes a new run's folders.
func (b *Backend) prepare(ctx context.Context, f folder, spec vm.Spec) (enter.Order, error) {
	if err := errors.Join(
		f.run().remove(), os.Mkdir(string(f.run()), 0o700), removeAll(ctx, f.tmp(), f.shared()),
		os.Mkdir(f.shared(), 0o700), os.Mkdir(f.tmp(), 0o700), os.Chmod(f.tmp(), fs.ModeSticky|0o777),
	); err != nil {
		return enter.Order{}, err
	}
	order, err := b.order(f, f.run(), spec.Resources)
	if err != nil {
		return order, err
	}
	if order.LargestAllocation, err = diskguard.LargestAllocation(string(f), spec.DiskBytes); err != nil {
		return order, err
	}
	for i, volume := range spec.Volumes {
		// One in the pod's image cannot be deleted, and is too large to copy at each start.
		if unix.Access(volume.Dir, unix.W_OK) == nil {
			kept := filepath.Join(f.shared(), strconv.Itoa(i))
			if err := jail.Share(ctx, volume.Dir, kept); err != nil {
				return order, fmt.Errorf("cannot prepare %s: %w", volume.At, err)
			}
			volume.Dir = kept
		}
		order.Volumes = append(order.Volumes, volume)
	}
	return order, nil
}

// boot returns the machine once its guest answers.
func (b *Backend) boot(ctx context.Context, f folder, order enter.Order, diskBytes int64) (*machine, error) {
	r := f.run()
	record, err := r.spawn(order)
	if err != nil {
		return nil, err
	}
	m, err := b.watch(r, record)
	if err != nil {
		return nil, errEnded
	}
	if err = jail.WaitForGuest(ctx, m); err == nil {
		err = m.guard(f, diskBytes) // No program has run yet.
	}
	if err == nil {
		record.Answered = true
		err = statedir.WriteRecord(r.record(), record)
	}
	if err != nil {
		m.Release()
		return nil, err
	}
	return m, nil
}

// spawn starts the helper and its drain, and records both before the helper acts.
func (r run) spawn(order enter.Order) (runRecord, error) {
	record := runRecord{Versioned: statedir.Current, ID: rand.Text()}
	socket, err := hostfs.Untrusted(r).Listen(socketName)
	if err != nil {
		return record, err
	}
	defer socket.Close() // or a guest that has died would seem to be listening
	var console *os.File
	if record.Drain, console, err = hostproc.StartDrain(string(r), nil); err != nil {
		return record, err
	}
	defer console.Close()
	err = enter.Task.Start(command(socket), order, console, func(pid int) (err error) {
		if record.First, err = hostproc.Identify(pid); err != nil {
			return err
		}
		return statedir.WriteRecord(r.record(), record)
	})
	return record, err
}
