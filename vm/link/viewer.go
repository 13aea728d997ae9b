package link

import (
	"errors"
	"sync"
)

// A Viewer is the guest's end of an Attachment.
type Viewer struct {
	conn   *Conn
	output chunkWriter
	typing sync.WaitGroup
}

// Input is bytes for a PTY's program to read.
type Input struct {
	Bytes []byte
	// IsReply marks the answer to the queries in the output before Offset.
	IsReply bool
	Offset  int64
}

func (s *Server) attach(conn *Conn, req request) {
	v := &Viewer{conn: conn, output: chunkWriter{to: conn, kind: msgStdout}}
	exit, err := s.guest.AttachPTY(conn.ctx, req.ID, req.Offset, v)
	_ = answer(conn, result{Exit: exit}, err)
	// Keys that have arrived are still typed, however long the program takes.
	go func() {
		v.typing.Wait()
		_ = conn.Close()
	}()
}

// Begin tells the host the values of Attachment.Offset and Attachment.Answered.
// From then on a goroutine passes each input to receive, which may block but must
// not keep the bytes.
func (v *Viewer) Begin(offset, answered int64, receive func(Input)) error {
	v.typing.Go(func() {
		for r := (messageReader{from: v.conn, limit: maxHostMessage}); ; {
			kind, body, err := r.next()
			switch {
			case err != nil:
				return
			case kind == msgInput:
				receive(Input{Bytes: body})
			case kind == msgReply && len(body) >= 8:
				receive(Input{Bytes: body[8:], IsReply: true, Offset: int64(be.Uint64(body))})
			}
		}
	})
	return answer(v.conn, result{Offset: offset, Answered: answered}, nil)
}

// Write sends output, and waits while the host is not reading it.
func (v *Viewer) Write(p []byte) (int, error) { return v.output.Write(p) }

// TryWrite sends all the parts, which are not empty, if they are less than MaxBatch
// and need no waiting, and else nothing. No Write may be under way.
func (v *Viewer) TryWrite(parts ...[]byte) bool {
	var header [messageHeaderSize]byte
	putHeader(header[:], msgStdout, totalSize(parts))
	return v.conn.tryWrite(header[:], parts...)
}

// Overrun says that output was overwritten while the host was away. That ends the
// epoch, so that the host attaches again and learns where the output goes on.
func (v *Viewer) Overrun() {
	v.conn.mux.end(errors.New("output was overwritten while the host was away"))
}
