package inpod

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path"
	"syscall"
	"time"

	"cohort/vm"
	"cohort/vm/enclosed"
	"cohort/vm/firecracker"
	"cohort/vm/hostfs"
	"cohort/vm/image"
	"cohort/vm/kube/podimage"
	"cohort/vm/link"
	"cohort/vm/qemu"
	"cohort/vm/remote"
	"cohort/vm/statedir"
)

// Run plays a role from Command, and never as root.
func Run(role, argument string) error {
	if err := enclosed.LeaveRoot(podimage.UserID, role == "keep"); err != nil {
		return err
	}
	switch role {
	case "decoy":
		return decoy()
	case "knock":
		knock(argument)
		return nil
	}
	return runWith(role, argument)
}

func runWith(role, backend string) error {
	options := statedir.Options{Dir: Machines(Disk, backend), Images: image.NewCache(podimage.Cache), Guest: path.Join(path.Dir(podimage.Program), "cohort-guest")}
	var driver vm.Backend
	switch backend {
	case "firecracker":
		driver = firecracker.New(options)
	case "qemu":
		driver = qemu.New(options)
	case "kata":
		driver = enclosed.NewKata(options)
	case "gvisor":
		driver = enclosed.NewGVisor(options)
	default:
		return fmt.Errorf("the back end %q does not run in a pod", backend)
	}
	// A broken stream, or the next server, must not end the process in the middle of a call.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGHUP, syscall.SIGTERM)
	told, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	switch role {
	case "keep":
		return keep(told, backend)
	case "serve":
		return remote.Serve(told, os.Stdin, os.Stdout, remote.Local{Dir: stateDir(Disk), Backends: []vm.Backend{driver}, Images: options.Images, Stock: podimage.Volumes})
	case "save":
		return save(context.Background(), driver, options.Dir)
	}
	return fmt.Errorf("a pod has no role %q", role)
}

// keep is the first process. It collects orphans until it is told to end, and then
// has the guest saved. That is another process, whose children this one must not collect.
func keep(told context.Context, backend string) error {
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	saver := 0
	for ending := told.Done(); ; {
		select {
		case <-ending:
			pid, err := syscall.ForkExec(podimage.Program, Command("save", backend), &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
			if err != nil {
				return fmt.Errorf("cannot save the guest: %w", err)
			}
			saver, ending = pid, nil
		case <-children:
		}
		for {
			pid, _ := syscall.Wait4(-1, nil, syscall.WNOHANG, nil) // It fails when there is no child.
			if pid <= 0 {
				break
			} else if pid == saver {
				return nil
			}
		}
	}
}

// flushWait is how long a guest may delay its own saving.
const flushWait = 30 * time.Second

// save puts on the claim what the pod's end would lose: the guest's latest writes, and its memory if it can.
func save(ctx context.Context, driver vm.Backend, dir string) error {
	lock, err := remote.Displace(ctx, stateDir(Disk))
	if err != nil {
		return err
	}
	defer lock.Close()
	for _, folder := range hostfs.Children(path.Join(dir, "machines")) {
		id := vm.ID(path.Base(folder))
		machine, notRunning := driver.Adopt(ctx, id)
		if notRunning != nil {
			continue
		}
		err = errors.Join(err, flush(ctx, machine))
		if suspender, ok := driver.(vm.Suspender); ok {
			err = errors.Join(err, suspender.Suspend(ctx, id))
		}
		err = errors.Join(err, machine.Kill())
		machine.Release()
	}
	return err
}

// flush makes the disk whole by itself, since the next node may be unable to use the memory.
func flush(ctx context.Context, machine vm.Machine) error {
	ctx, cancel := context.WithTimeout(ctx, flushWait)
	defer cancel()
	guest, err := link.Connect(ctx, machine.Dial, nil)
	if err != nil {
		return err
	}
	defer guest.Close()
	return errors.Join(guest.Sync(ctx), guest.ShedCache(ctx))
}
