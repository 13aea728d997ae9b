package link

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/nettest"
)

func TestConnIsANetConn(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		guest, host, client := connPair(t)
		return guest, host, func() { client.Close() }, nil
	})
}

func TestHowAConnEnds(t *testing.T) {
	for name, c := range map[string]struct {
		end      func(*Conn, *Client) error
		readErr  error // at the peer, after the data
		writeErr error
	}{
		"CloseWrite":   {func(c *Conn, _ *Client) error { return c.CloseWrite() }, nil, nil},
		"Close":        {func(c *Conn, _ *Client) error { return c.Close() }, nil, ErrReset},
		"Reset":        {func(c *Conn, _ *Client) error { return c.Reset() }, ErrReset, ErrReset},
		"end of epoch": {func(_ *Conn, c *Client) error { return c.Close() }, ErrDown, ErrDown},
	} {
		t.Run(name, func(t *testing.T) {
			// Last words have a limit, which must not pass on a busy machine.
			synctest.Test(t, func(t *testing.T) {
				guest, host, client := connPair(t)
				_, err := host.Write([]byte("last words"))
				must(t, errors.Join(err, c.end(host, client)))
				if got, err := io.ReadAll(guest); string(got) != "last words" || !errors.Is(err, c.readErr) {
					t.Errorf("the peer reads %q and %v", got, err)
				}
				if _, err := guest.Write([]byte("more")); !errors.Is(err, c.writeErr) {
					t.Errorf("the peer's write gives %v", err)
				}
			})
		})
	}
}

func TestAConnThatIsNotReadHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guest, _, client := connPair(t)
		must(t, guest.SetWriteDeadline(time.Now().Add(time.Hour)))
		if n, err := guest.Write(make([]byte, 2*window)); n > window || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("wrote %d bytes, then %v", n, err)
		}
		expectEcho(t, client, noise(1, 1<<20))
	})
}

func TestAKeyPassesWaitingFloods(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMux(1, guestRole, nil) // with no carrier, nothing leaves
		for range 10 {
			flood, _ := m.open()
			go func() { _, _ = flood.Write(make([]byte, window)) }()
		}
		synctest.Wait()
		key, _ := m.open()
		_, err := key.Write([]byte("k"))
		must(t, err)
		if queued := m.kept.Len(); queued > MaxWrite+1<<10 {
			t.Errorf("the key is behind %d bytes", queued)
		}
		m.end(errClosed)
	})
}

// spliced returns a program's TCP connection, and the host's end of it.
func spliced(t *testing.T) (program *net.TCPConn, host *Conn) {
	guest, host, _ := connPair(t)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer listener.Close()
	program, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	must(t, err)
	accepted, err := listener.AcceptTCP()
	must(t, err)
	done := make(chan struct{})
	go func() {
		defer close(done)
		Splice(accepted, guest)
	}()
	t.Cleanup(func() {
		program.Close()
		host.Close()
		<-done
	})
	return program, host
}

func TestSplice(t *testing.T) {
	t.Run("half-close", func(t *testing.T) {
		program, host := spliced(t)
		must(t, program.CloseWrite())
		_, err := io.ReadAll(host)
		must(t, err)
		_, err = host.Write([]byte("reply"))
		must(t, errors.Join(err, host.Close()))
		if got, err := io.ReadAll(program); string(got) != "reply" || err != nil {
			t.Errorf("the program reads %q and %v", got, err)
		}
	})
	t.Run("reset by the host", func(t *testing.T) {
		program, host := spliced(t)
		must(t, host.Reset())
		if _, err := io.ReadAll(program); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("the program reads %v", err)
		}
	})
	t.Run("reset by the program", func(t *testing.T) {
		program, host := spliced(t)
		must(t, errors.Join(program.SetLinger(0), program.Close()))
		if _, err := io.ReadAll(host); !errors.Is(err, ErrReset) {
			t.Errorf("the host reads %v", err)
		}
	})
	t.Run("a refusal reaches a program that is uploading", func(t *testing.T) {
		program, host := spliced(t)
		_, err := host.Write([]byte("403"))
		must(t, errors.Join(err, host.Close()))
		_, err = program.Write(make([]byte, 8<<20))
		must(t, err)
		if got, err := io.ReadAll(program); string(got) != "403" || err != nil {
			t.Errorf("the program reads %q and %v", got, err)
		}
	})
}
