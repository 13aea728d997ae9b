package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"cohort/vm/link"
)

// Exec implements link.Guest.
func (s *Services) Exec(ctx context.Context, cmd link.Command) (int, error) {
	if len(cmd.Argv) == 0 {
		return 0, errors.New("there is no command to run")
	}
	uid := s.uid()
	if cmd.Root {
		uid = 0
	}
	p, err := s.program(cmd.Argv, cmd.Env, cmd.Dir, uid)
	if err != nil {
		return 0, err
	}
	if p.own = cmd.Own; p.own {
		defer s.config.Disk.Lend()()
	}
	before := s.limits.look()
	ours, theirs, err := stdioPipes()
	if err != nil {
		return 0, err
	}
	child, failure := p.start(s.children, theirs, false)
	closeAll(theirs)
	if failure != nil {
		closeAll(ours)
		_, err := fmt.Fprintln(cmd.Stderr, failure.message)
		return failure.status, err
	}

	stdin, stdout, stderr := ours[0], ours[1], ours[2]
	defer stdin.Close()
	go func() {
		// Input that was cut off must not look complete, so then the pipe stays
		// open until the command has been killed.
		if _, err := io.Copy(stdin, cmd.Stdin); err == nil {
			_ = stdin.Close()
		}
	}()
	var copying sync.WaitGroup
	copying.Go(func() { _, _ = io.Copy(cmd.Stdout, newOutput(stdout)) })
	stderrTail := &ring{size: tailBytes}
	copying.Go(func() { _, _ = io.Copy(cmd.Stderr, io.TeeReader(newOutput(stderr), stderrTail)) })

	select {
	case <-child.exited:
	case <-ctx.Done():
		killGroup(child.pid)
		<-child.exited
	}
	stopWaiting(stdout)
	stopWaiting(stderr)
	copying.Wait()
	go discard(stdout)
	go discard(stderr)
	failed := child.status != 0
	if failed {
		s.limits.believe(stderrTail.last(tailBytes), before)
	}
	if failed || cmd.Explain {
		_, _ = io.WriteString(cmd.Stderr, s.limits.explainSince(before, failed)) // The status matters more.
	} else {
		s.limits.lookSoon()
	}
	return child.status, nil
}

// discard keeps a pipe open for children that were left running, which SIGPIPE
// would otherwise kill at their next word.
func discard(pipe *os.File) {
	defer pipe.Close()
	_ = pipe.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, pipe)
}

func stdioPipes() (ours, theirs [3]*os.File, err error) {
	for i := range ours {
		if ours[i], theirs[i], err = os.Pipe(); err != nil {
			closeAll(ours)
			closeAll(theirs)
			return ours, theirs, err
		}
	}
	ours[0], theirs[0] = theirs[0], ours[0]
	return ours, theirs, nil
}

func closeAll(files [3]*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
