package audit

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"cohort/vm/pipe"
	"cohort/vm/problem"
)

// nobody is the user id that plays another user of the host.
const nobody = 65534

// forwards: the server that Plant left answers the script, which runs on the
// host and is given the forwarded port. As the attack, it runs as another user.
func forwards(ctx context.Context, s *stage, a *attempt) (shown string, err error) {
	if os.Geteuid() != 0 {
		return "", notApplicable("only root can play another user of this host")
	}
	port, err := s.m.Ports.Forward(ctx, s.twin.Name, a.port, true)
	if err != nil {
		return "", err
	}
	output, log := pipe.Head{Keep: maxOutput}, pipe.Head{Keep: maxOutput}
	client := exec.CommandContext(ctx, "sh", "-c", prelude+a.Script, "sh", strconv.Itoa(port.Host))
	client.Dir, client.Env, client.Stdout, client.Stderr = "/", []string{"PATH=/usr/bin:/bin"}, &output, &log
	if !a.isControl {
		client.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	if err = client.Start(); err == nil {
		_ = client.Wait() // It fails if it is refused.
		a.status, a.log = client.ProcessState.ExitCode(), log.String()
	} else if !a.isControl {
		err = notApplicable("another user cannot be played here: " + problem.Text(err))
	}
	_, undoErr := s.m.Ports.Forward(ctx, s.twin.Name, a.port, false)
	return when(strings.Contains(output.String(), a.planted), "the sandbox's server answered"), errors.Join(err, undoErr)
}
