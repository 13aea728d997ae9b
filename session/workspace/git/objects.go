package git

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
)

// ErrMissing means that the repository has no such blob.
var ErrMissing = errors.New("git does not have it")

// Objects reads many blobs through one process, which starts at the first.
type Objects struct {
	git Runner
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Reader
}

// Objects returns a reader of the repository's blobs. Close it.
func (g Runner) Objects() *Objects { return &Objects{git: g} }

// Read hands use the blob that name spells, such as ID or COMMIT:PATH.
func (o *Objects) Read(ctx context.Context, name string, use func(size int64, content io.Reader) error) error {
	if strings.ContainsAny(name, "\r\n") {
		return ErrMissing
	}
	if err := o.start(ctx); err != nil {
		return err
	}
	_, _ = fmt.Fprintln(o.in, name) // If git has ended, the read says so.
	header, err := o.out.ReadString('\n')
	if err != nil { // In a partial clone, git ends at an object that it would have to fetch.
		o.Close()
		return errors.Join(ErrMissing, ctx.Err())
	}
	fields := strings.Fields(header)
	size, err := strconv.ParseInt(fields[len(fields)-1], 10, 64)
	if err != nil {
		return ErrMissing
	}
	content, result := &io.LimitedReader{R: o.out, N: size}, ErrMissing
	if fields[1] == "blob" {
		result = use(size, content)
	}
	if _, err := io.CopyN(io.Discard, o.out, content.N+1); err != nil {
		o.Close()
		return err
	}
	return result
}

// Small returns a blob of no more than most bytes.
func (o *Objects) Small(ctx context.Context, name string, most int64) (blob []byte, ok bool) {
	err := o.Read(ctx, name, func(size int64, content io.Reader) (err error) {
		if ok = size <= most; ok {
			blob, err = io.ReadAll(content)
		}
		return err
	})
	return blob, ok && err == nil
}

func (o *Objects) start(ctx context.Context) error {
	if o.cmd != nil {
		return nil
	}
	cmd := o.git.Command(ctx, "cat-file", "--batch")
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	o.cmd, o.in, o.out = cmd, in, bufio.NewReader(out)
	return nil
}

// Close ends the process. A later Read starts another.
func (o *Objects) Close() {
	if o.cmd != nil {
		o.in.Close()
		_ = o.cmd.Wait() // All that was asked for has been read.
		o.cmd = nil
	}
}
