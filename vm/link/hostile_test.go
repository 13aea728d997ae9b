package link

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"cohort/vm/problem"
)

// A rogue is a guest that completes the handshake and then sends what it likes.
// It reads everything and acknowledges nothing.
type rogue struct {
	conn   net.Conn
	epoch  uint64
	offset uint64
	client *Client
}

func newRogue(t *testing.T, outbound func(net.Conn, string, int)) *rogue {
	r := new(rogue)
	var err error
	r.client, err = Connect(t.Context(), r.dialOnce(version), outbound)
	must(t, err)
	t.Cleanup(func() { r.client.Close() })
	return r
}

func (r *rogue) dialOnce(speaks uint8) dialFunc {
	return func(context.Context) (io.ReadWriteCloser, error) {
		if r.conn != nil {
			return nil, errGone
		}
		host, guest := net.Pipe()
		r.conn = guest
		go func() {
			r.epoch = awaitFrame(newFrameReader(guest), kindStart).epoch
			_, _ = guest.Write(frame{kind: kindWelcome, version: speaks, epoch: r.epoch}.appendTo(nil))
			_, _ = io.Copy(io.Discard, guest)
		}()
		return host, nil
	}
}

// send puts bytes in the stream, and says whether the host took them all.
func (r *rogue) send(parts ...[]byte) bool {
	for chunk := range slices.Chunk(slices.Concat(parts...), maxPayload) {
		if _, err := r.conn.Write(frame{epoch: r.epoch, offset: r.offset, payload: chunk}.appendTo(nil)); err != nil {
			return false
		}
		r.offset += uint64(len(chunk))
	}
	return true
}

func muxFrame(kind uint8, flags uint16, id uint32, body []byte) []byte {
	header := be.AppendUint16([]byte{0, kind}, flags)
	return append(be.AppendUint32(be.AppendUint32(header, id), uint32(len(body))), body...)
}

func openOutbound(id uint32, req request) []byte {
	body, _ := json.Marshal(req)
	return muxFrame(muxData, flagSYN, id, appendMessage(nil, msgRequest, body))
}

var connectRequest = request{Op: opConnect, Host: "example.com", Port: 443}

func TestBreakingTheProtocolEndsTheEpoch(t *testing.T) {
	const ping = 2
	open := openOutbound(2, connectRequest)
	for name, sent := range map[string][]byte{
		"garbage":           noise(1, 100),
		"a ping":            muxFrame(ping, flagSYN, 0, nil),
		"the host's id":     muxFrame(muxWindow, flagSYN, 1, nil),
		"one id twice":      slices.Concat(open, open),
		"a huge frame":      muxFrame(muxData, 0, 2, make([]byte, window+1)),
		"beyond the window": slices.Concat(open, bytes.Repeat(muxFrame(muxData, 0, 2, make([]byte, window/2)), 2)),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRogue(t, func(net.Conn, string, int) {})
				r.send(sent)
				synctest.Wait()
				if err := r.client.Err(); !errors.Is(err, errProtocol) {
					t.Errorf("the client ends with %v", err)
				}
			})
		})
	}
}

func TestAcknowledgingTooMuchEndsTheEpoch(t *testing.T) {
	r := newRogue(t, nil)
	_, _ = r.conn.Write(frame{epoch: r.epoch, ack: 1 << 63}.appendTo(nil))
	if <-r.client.Done(); !errors.Is(r.client.Err(), errProtocol) {
		t.Errorf("the client ends with %v", r.client.Err())
	}
}

func TestUnknownVersionIsExplained(t *testing.T) {
	_, err := Connect(t.Context(), new(rogue).dialOnce(version+1), nil)
	if err == nil || !strings.Contains(problem.Text(err), "Upgrade cohort") {
		t.Errorf("Connect gives %v", err)
	}
}

func TestOnlyValidTargetsReachTheGateway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reached atomic.Int64
		r := newRogue(t, func(conn net.Conn, host string, port int) {
			if reached.Add(1); host != "example.com" || port != 443 {
				t.Errorf("the gateway is asked for %q, port %d", host, port)
			}
			conn.Close()
		})
		for i, req := range []request{
			{Op: opConnect, Host: "", Port: 443},
			{Op: opConnect, Host: "a\x1b[2J.test", Port: 443},
			{Op: opConnect, Host: "a b.test", Port: 443},
			{Op: opConnect, Host: strings.Repeat("a", 254), Port: 443},
			{Op: opConnect, Host: "example.com", Port: 0},
			{Op: opConnect, Host: "example.com", Port: 1<<16 + 443},
			{Op: opConnect, Host: "example.com", Port: 443, CA: make([]byte, maxGuestRequest)},
			{Op: opExec, Host: "example.com", Port: 443},
			connectRequest,
		} {
			r.send(openOutbound(uint32(2+2*i), req))
		}
		r.send(muxFrame(muxWindow, flagSYN, 100, nil)) // and never a word more
		time.Sleep(2 * connectWithin)
		r.client.mux.mu.Lock()
		defer r.client.mux.mu.Unlock()
		if reached.Load() != 1 || r.client.mux.accepted != 0 {
			t.Errorf("%d reached the gateway, and %d are still held", reached.Load(), r.client.mux.accepted)
		}
	})
}

func TestConnectionsAreBoundedEvenIfResetAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var handlers atomic.Int64
		r := newRogue(t, func(net.Conn, string, int) { handlers.Add(1) })
		for id := uint32(2); id < 6*maxAccepted; id += 2 {
			r.send(openOutbound(id, connectRequest), muxFrame(muxWindow, flagRST, id, nil))
		}
		synctest.Wait()
		if handlers.Load() != maxAccepted || r.client.Err() != nil {
			t.Errorf("%d handlers; the client's error is %v", handlers.Load(), r.client.Err())
		}
	})
}

func TestUnreadBytesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var conns sync.Map
		r := newRogue(t, func(conn net.Conn, _ string, _ int) { conns.Store(conn, nil) })
		const each = window - 1<<10
		for id := uint32(2); id < 2*(maxAcceptedBytes/each+20); id += 2 {
			r.send(openOutbound(id, connectRequest), muxFrame(muxData, flagFIN, id, make([]byte, each)))
		}
		synctest.Wait()
		var held int64
		for conn := range conns.Range {
			n, _ := io.Copy(io.Discard, conn.(*Conn))
			held += n
		}
		if held > maxAcceptedBytes || held < maxAcceptedBytes-window {
			t.Errorf("the host held %d bytes", held)
		}
	})
}

func TestMessagesAreBounded(t *testing.T) {
	const limit = 128 << 10
	for name, read := range map[string]func(context.Context, *Client) error{
		"copied": func(ctx context.Context, c *Client) error {
			_, err := c.Exec(ctx, Command{})
			return err
		},
		"streamed": func(ctx context.Context, c *Client) error {
			archive := c.Pack(ctx, "")
			defer archive.Close()
			_, err := io.Copy(io.Discard, archive)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, id := newRogue(t, nil), uint32(hostRole)
				answer := func(sent []byte) error {
					done := make(chan error)
					go func() { done <- read(t.Context(), r.client) }()
					synctest.Wait()
					r.send(muxFrame(muxData, flagACK, id, sent))
					id += 2
					return <-done
				}
				resultOf := func(size int) []byte {
					return appendMessage(nil, msgResult, bytes.Repeat([]byte(" "), size-2), []byte("{}"))
				}
				// The header is enough, and only that call fails.
				if err := answer(resultOf(limit + 1)[:messageHeaderSize]); !errors.Is(err, errProtocol) {
					t.Errorf("one byte too many gives %v", err)
				}
				must(t, answer(resultOf(limit)))
			})
		})
	}
}

func TestFloodsAreSlowed(t *testing.T) {
	const seconds = 3
	for name, flood := range map[string]func(*rogue){
		"empty frames": func(r *rogue) { r.send(bytes.Repeat(muxFrame(muxWindow, 0, 2, nil), seconds*workPerSecond)) },
		"opens": func(r *rogue) {
			for id := range uint32(seconds * workPerSecond / workPerOpen) {
				r.send(muxFrame(muxWindow, flagSYN|flagRST, 2+2*id, nil))
			}
		},
		"padding": func(r *rogue) {
			zeros := make([]byte, 1000*wastedBytesPerWork)
			for range seconds * workPerSecond / 1000 {
				_, _ = r.conn.Write(zeros)
			}
		},
		"welcomes": func(r *rogue) {
			for range 200 {
				_, _ = r.conn.Write(frame{kind: kindWelcome, version: version, epoch: r.epoch}.appendTo(nil))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, start := newRogue(t, nil), time.Now()
				flood(r)
				// The first second's worth is free, and the last read is not waited for.
				if took := time.Since(start); took < (seconds-1)*time.Second*9/10 {
					t.Errorf("the host took it all in %v", took)
				}
			})
		})
	}
}

func TestAGuestThatNeverAcknowledgesIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRogue(t, func(net.Conn, string, int) {})
		var opens []byte
		for id := uint32(2); id < 4*maxKept/muxHeaderSize; id += 2 {
			opens = append(opens, muxFrame(muxWindow, flagSYN, id, nil)...)
		}
		if r.send(opens) || !errors.Is(r.client.Err(), errProtocol) {
			t.Errorf("the client's error is %v", r.client.Err())
		}
	})
}

func TestAGuestThatHangsUpIsRedialledSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dials atomic.Int64
		client := connect(t, func(context.Context) (io.ReadWriteCloser, error) {
			dials.Add(1)
			host, guest := net.Pipe()
			go func() {
				defer guest.Close()
				greeting := awaitFrame(newFrameReader(guest), kindStart, kindResume)
				_, _ = guest.Write(frame{kind: kindWelcome, version: version, epoch: greeting.epoch}.appendTo(nil))
			}()
			return host, nil
		}, nil)
		time.Sleep(4 * time.Second)
		if client.Close(); dials.Load() > 6*redialsPerSecond {
			t.Errorf("%d dials in four seconds", dials.Load())
		}
	})
}

func TestAStalledGuestBlocksNothingForGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		accepted := make(chan net.Conn)
		r := newRogue(t, func(conn net.Conn, _ string, _ int) { accepted <- conn })
		must(t, r.conn.SetReadDeadline(time.Now()))
		r.send(openOutbound(2, connectRequest))
		conn := <-accepted
		must(t, conn.SetWriteDeadline(time.Now().Add(time.Second)))
		if _, err := conn.Write(make([]byte, window)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("Write gives %v", err)
		}
		must(t, conn.Close())
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := r.client.Exec(ctx, Command{Stdin: bytes.NewReader(make([]byte, 1<<20))}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Exec gives %v", err)
		}
		must(t, r.client.Close())
	})
}

func TestInputNeverBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, _ := newRogue(t, nil).client.mux.open()
		a := &Attachment{conn: conn}
		paste, taken := make([]byte, 1<<20), 0
		for ; a.Input(paste) == nil; taken += len(paste) {
		}
		if err := a.Input(paste); !errors.Is(err, ErrInputFull) || taken < maxQueuedInput-len(paste) || taken > maxQueuedInput {
			t.Errorf("after %d bytes: %v", taken, err)
		}
		must(t, a.Close())
		if err := a.Input([]byte("k")); !errors.Is(err, net.ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	})
}
