package qemu

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"cohort/vm/confine"
	"cohort/vm/problem"
)

// A runner runs a command to its end, as confine.Run does.
type runner func(context.Context, confine.Command) (output string, status int, err error)

// checkConfinement has a QEMU that run confines try to read a decoy file, and to reach a
// listener of ours on the loopback. Both must fail. The same QEMU must do both when it is
// not confined, and run when it tries neither, or those failures would prove nothing.
// c is from firmwareCommand.
func (b board) checkConfinement(ctx context.Context, run runner, c confine.Command) error {
	outside, err := b.makeFirmwareDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(outside)
	attempts := map[string][]string{"read a file that is not its own": {"-bios", filepath.Join(outside, firmwareFile)}}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err == nil {
		defer listener.Close()
	}
	if err == nil {
		err = reach(listener)
	}
	if err == nil {
		port := listener.Addr().(*net.TCPAddr).Port
		attempts["reach the network"] = []string{"-chardev", fmt.Sprintf("socket,id=decoy,host=127.0.0.1,port=%d", port)}
	} else if runtime.GOOS != "linux" { // There, an empty network namespace has no loopback.
		return fmt.Errorf("cannot check QEMU's confinement: %w", err)
	}

	try := func(run runner, args ...string) (worked bool, output string, err error) {
		c := c
		c.Args = slices.Concat(c.Args, args)
		output, status, err := run(ctx, c)
		return status == b.exitStatus, output, err
	}
	mustWork := func(how string, run runner, args ...string) error {
		worked, output, err := try(run, args...)
		if err == nil && !worked {
			err = problem.New("%s does not run a test guest %s", c.Args[0], how).Detail("%s", output).Hint(reportHint)
		}
		return err
	}
	var group errgroup.Group
	var all []string
	for what, args := range attempts {
		all = append(all, args...)
		group.Go(func() error {
			worked, _, err := try(run, args...)
			if err == nil && worked {
				err = problem.New("QEMU's confinement does not hold here, so no VM is started: it could %s", what).Hint(reportHint)
			}
			return err
		})
	}
	group.Go(func() error { return mustWork("when confined", run) })
	group.Go(func() error { return mustWork("even when not confined", runUnconfined, all...) })
	return group.Wait()
}

const reportHint = "Please report this, with the output of `cohort doctor --self-test`"

func reach(listener net.Listener) error {
	conn, err := net.Dial("tcp4", listener.Addr().String())
	if err != nil {
		return err
	}
	return conn.Close()
}

// runUnconfined is safe only for a guest of our own.
func runUnconfined(ctx context.Context, c confine.Command) (string, int, error) {
	cmd := exec.CommandContext(ctx, c.Args[0], c.Args[1:]...)
	cmd.Dir, cmd.Env = c.Dir, []string{}
	output, err := cmd.CombinedOutput()
	if errors.As(err, new(*exec.ExitError)) {
		err = ctx.Err()
	}
	return string(output), cmd.ProcessState.ExitCode(), err
}
