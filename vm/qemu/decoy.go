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

	"golang.org/x/sync/errgroup"

	"cohort/vm/confine"
	"cohort/vm/problem"
)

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
		err = reach(listener)
	}
	if err == nil {
		port := listener.Addr().(*net.TCPAddr).Port
		attempts["reach the network"] = []string{"-chardev", fmt.Sprintf("socket,id=decoy,host=127.0.0.1,port=%d", port)}
	} else if runtime.GOOS != "linux" { // There, an empty network namespace has no loopback.
		return fmt.Errorf("cannot check QEMU's confinement: %w", err)
	}

	mustRun := func(how string, run runner, args ...string) error {
		if err := b.runGuest(ctx, run, c, args...); err != nil {
			return problem.New("%s, %w", how, err).Hint(reportHint)
		}
		return nil
	}
	var group errgroup.Group
	var all []string
	for what, args := range attempts {
		all = append(all, args...)
		group.Go(func() error {
			switch err := b.runGuest(ctx, run, c, args...); {
			case err == nil:
				return problem.New("QEMU's confinement does not hold here, so no VM is started: it could %s", what).Hint(reportHint)
			case errors.Is(err, errNoGuest):
				return nil
			default:
				return err
			}
		})
	}
	group.Go(func() error { return mustRun("when confined", run) })
	group.Go(func() error { return mustRun("even when not confined", runUnconfined, all...) })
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
