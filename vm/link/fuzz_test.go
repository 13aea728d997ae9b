package link

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"unicode"
)

// FuzzFrames holds that a greeting is found after any old bytes at all.
func FuzzFrames(f *testing.F) {
	whole := frame{epoch: 1, payload: []byte("payload")}.appendTo(nil)
	f.Add(whole)
	f.Add(whole[:headerSize+1])
	f.Add(whole[3:])
	f.Add(frame{payload: make([]byte, maxPayload)}.appendTo(nil)[:headerSize])
	f.Fuzz(func(t *testing.T, old []byte) {
		greeting := frame{kind: kindStart, epoch: 42}
		r := newFrameReader(bytes.NewReader(greeting.appendTo(slices.Concat(old, make([]byte, maxFrame)))))
		var last frame
		for {
			f, err := r.next()
			if errors.Is(err, io.EOF) {
				break
			}
			if err == nil {
				last = f
			}
		}
		if last.kind != greeting.kind || last.epoch != greeting.epoch {
			t.Errorf("the last frame is %+v", last)
		}
	})
}

// FuzzMux holds that the books balance, however the bytes are split.
func FuzzMux(f *testing.F) {
	open := openOutbound(2, connectRequest)
	f.Add(open, uint8(0))
	f.Add(slices.Concat(open, muxFrame(muxData, flagFIN, 2, []byte("x")), muxFrame(muxData, flagRST, 2, []byte("y")), open), uint8(4))
	f.Add(slices.Concat(muxFrame(muxData, flagACK, 1, []byte("z")), muxFrame(muxWindow, 0, 1, make([]byte, 9))), uint8(200))
	f.Fuzz(func(t *testing.T, sent []byte, split uint8) {
		var conns []*Conn
		m := newMux(1, hostRole, func(c *Conn) { conns = append(conns, c) })
		own, _ := m.open()
		for chunk := range slices.Chunk(sent, int(split)+1) {
			_, _ = m.receive(frame{offset: m.received, payload: chunk})
		}
		m.end(errClosed)
		var read int64
		for _, c := range append(conns, own) {
			n, _ := io.Copy(io.Discard, c)
			read += n
			c.Close()
		}
		if read > int64(len(sent)) || m.accepted != 0 || m.acceptedBytes != 0 || len(m.conns) != 0 {
			t.Errorf("read %d of %d bytes; %d conns and %d bytes are on the books", read, len(sent), m.accepted, m.acceptedBytes)
		}
	})
}

// FuzzMessages holds that nothing from a guest gets a control character into an
// error, and that both readers of output agree.
func FuzzMessages(f *testing.F) {
	f.Add(appendMessage(appendMessage(nil, msgStdout, []byte("out")), msgResult, []byte(`{"exit":3,"ptys":[{"id":"1"}]}`)))
	f.Add(appendMessage(nil, msgResult, []byte(`{"error":"\u001b]0;x\u0007\u009b\u202e","code":"no_pty"}`)))
	f.Add(appendMessage(nil, msgResult, []byte(`{"warning":"\u001b[2J"}`)))
	f.Add(appendMessage(nil, msgResult, []byte(`{"offset":-1}`)))
	f.Add(appendMessage(nil, msgRequest, []byte(`{"op":"connect","host":"example.com","port":443}`)))
	f.Add([]byte{byte(msgStdout), 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, sent []byte) {
		_, _ = readRequest(bytes.NewReader(sent), maxGuestRequest)
		var copied bytes.Buffer
		res, err := readResult(bytes.NewReader(sent), &copied, nil)
		streamed, streamErr := io.ReadAll(newOutputReader(bytes.NewReader(sent)))
		if (err == nil) != (streamErr == nil) || err == nil && !bytes.Equal(streamed, copied.Bytes()) {
			t.Errorf("one reader gives %q and %v, the other %q and %v", copied.Bytes(), err, streamed, streamErr)
		}
		text := res.Warning
		if err != nil {
			text = err.Error()
		}
		if strings.ContainsFunc(text, func(c rune) bool { return c != '\n' && !unicode.IsGraphic(c) }) || res.Offset < 0 || res.Exit > 255 {
			t.Errorf("the caller gets %+v and %q", res, text)
		}
	})
}
