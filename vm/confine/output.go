package confine

import (
	"context"
	"io"
	"os"
)

// Run runs c to its end, or kills it when ctx ends. It returns what c printed
// and its exit status, which is -1 after a signal.
func Run(ctx context.Context, c Command) (output string, status int, err error) {
	r, w, err := os.Pipe()
	if err != nil {
		return "", 0, err
	}
	defer r.Close()
	c.Output = w
	var child *os.Process
	err = Start(c, func(pid int) (err error) {
		child, err = os.FindProcess(pid)
		return err
	})
	w.Close()
	if err != nil {
		return "", 0, err
	}
	defer context.AfterFunc(ctx, func() { _ = child.Kill() })()
	data, _ := io.ReadAll(r) // the status tells whether it is whole
	state, err := child.Wait()
	if err != nil {
		return "", 0, err
	}
	return string(data), state.ExitCode(), ctx.Err()
}
