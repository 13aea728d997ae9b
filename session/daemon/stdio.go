package daemon

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
)

// Streams is the client's side of a call's input and output. An error from Out or Err ends the call.
type Streams struct {
	In       io.Reader
	Out, Err func(io.Reader) error
}

// CopyTo makes an Out or an Err that passes everything on.
func CopyTo(w io.Writer) func(io.Reader) error {
	return func(r io.Reader) error { _, err := io.Copy(w, r); return err }
}

// CallWithStreams is Call for a method that comes with stdin, stdout and stderr. The daemon gets pipes,
// not the caller's own descriptors, whose modes it would change. A Read of In may outlast the call.
func (m Method[In, Out]) CallWithStreams(ctx context.Context, c Client, in In, streams Streams) (out Out, err error) {
	stdin, feed, inErr := os.Pipe()
	output, stdout, outErr := os.Pipe()
	diagnostics, stderr, errErr := os.Pipe()
	defer closeAll([]*os.File{stdin, feed, output, diagnostics})
	if err := errors.Join(inErr, outErr, errErr); err != nil {
		return out, err
	}
	go func() {
		_, _ = io.Copy(feed, streams.In) // The command need not read all of its input.
		feed.Close()
	}()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var relays sync.WaitGroup
	for _, pass := range []func() error{func() error { return streams.Out(output) }, func() error { return streams.Err(diagnostics) }} {
		relays.Go(func() {
			if err := pass(); err != nil {
				cancel(err)
			}
		})
	}
	c.Files = []*os.File{stdin, stdout, stderr}
	out, err = m.Call(ctx, c, in)
	stdout.Close()
	stderr.Close()
	if relays.Wait(); ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return out, err
}
