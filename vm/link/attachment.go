package link

import (
	"context"
	"slices"
	"sync"
)

// maxQueuedInput is how much input may wait on the host for one PTY.
const maxQueuedInput = 16 << 20

// An Attachment is the host's view of one PTY. While it is open, the program waits
// for it to be read and no output is lost. One goroutine may Read; the other
// methods are for any.
type Attachment struct {
	// Offset is where the output really starts. It is later than was asked for if
	// the guest has overwritten that part, and earlier if there is not that much.
	Offset int64
	// Answered is the highest offset that any Reply has carried. Queries in the
	// output up to there have had their answer.
	Answered int64

	conn   *Conn
	output *outputReader

	mu      sync.Mutex
	queue   []byte // messages that the Conn had no room for
	sending int    // size of those that drain has taken; 0 if it is not running
}

// AttachPTY follows a PTY's output from a byte offset, in place of any earlier
// Attachment to it. ctx bounds only the call.
func (c *Client) AttachPTY(ctx context.Context, id string, from int64) (*Attachment, error) {
	conn, res, err := c.establish(ctx, request{Op: opAttach, ID: id, Offset: from})
	if err != nil {
		return nil, err
	}
	return &Attachment{Offset: res.Offset, Answered: res.Answered, conn: conn, output: newOutputReader(conn)}, nil
}

// Read returns the program's output, and io.EOF once it has ended and all is read.
// Any other error ends only the Attachment: ErrDown, or ErrNoPTY after KillPTY.
func (a *Attachment) Read(p []byte) (int, error) {
	n, err := a.output.Read(p)
	for err == nil && n < len(p) && a.conn.buffered() > messageHeaderSize {
		more, err := a.output.Read(p[n:])
		if n += more; err != nil {
			break // The next call returns it.
		}
	}
	return n, err
}

// Wait blocks until the next output begins or Read would fail, so that the caller
// needs no buffer meanwhile.
func (a *Attachment) Wait() { a.output.begin() }

// ExitStatus is the program's, once Read has returned io.EOF.
func (a *Attachment) ExitStatus() int { return a.output.result.Exit }

// Input types p. It never blocks: what the program is not ready for waits in
// order, and past 16 MiB all of p is refused with ErrInputFull.
func (a *Attachment) Input(p []byte) error {
	if len(p) > maxQueuedInput {
		return ErrInputFull
	}
	var messages []byte
	for chunk := range slices.Chunk(p, MaxOutput) {
		messages = appendMessage(messages, msgInput, chunk)
	}
	return a.send(messages)
}

// Reply is Input for the answers to terminal queries in the output before offset.
func (a *Attachment) Reply(p []byte, offset int64) error {
	if len(p) > maxHostMessage-8 {
		return ErrInputFull
	}
	return a.send(appendMessage(nil, msgReply, be.AppendUint64(nil, uint64(offset)), p))
}

func (a *Attachment) send(messages []byte) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(messages) == 0 || a.sending == 0 && a.conn.tryWrite(messages) {
		return nil
	}
	if a.conn.ctx.Err() != nil {
		_, err := a.conn.Write(nil) // fails at once, with the reason
		return err
	}
	if a.sending+len(a.queue)+len(messages) > maxQueuedInput {
		return ErrInputFull
	}
	if a.sending > 0 {
		a.queue = append(a.queue, messages...)
		return nil
	}
	a.sending = len(messages)
	go a.drain(messages)
	return nil
}

func (a *Attachment) drain(messages []byte) {
	for len(messages) > 0 {
		_, _ = a.conn.Write(messages) // a failure is final, and Read reports it
		a.mu.Lock()
		messages, a.queue = a.queue, nil
		a.sending = len(messages)
		a.mu.Unlock()
	}
}

// Close detaches, and unblocks Read. The program runs on. Input that still waits
// on the host is dropped.
func (a *Attachment) Close() error { return a.conn.Close() }
