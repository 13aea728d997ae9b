package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// vandal decides, from a seed, what happens to each write on its way.
type vandal struct {
	mu      sync.Mutex
	rng     *rand.Rand
	history [][]byte // earlier writes, on any connection
	acts    int
}

// spoil returns what arrives in place of p, and whether the connection then breaks.
func (v *vandal) spoil(p []byte) (arrives []byte, cut bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	p = slices.Clone(p)
	v.history = append(v.history, p)
	at, old := v.rng.IntN(len(p)), v.history[v.rng.IntN(len(v.history))]
	v.acts++
	switch v.rng.IntN(60) {
	case 0, 1:
		return p[:at], true
	case 2:
		return slices.Concat(p, p), false
	case 3:
		return slices.Concat(old, p), false
	case 4:
		return slices.Concat(old[v.rng.IntN(len(old)):], p), false
	case 5:
		return slices.Concat(p[:at], []byte(magic), noise(v.rng.Uint64(), headerSize+v.rng.IntN(500)), p[at:]), false
	case 6:
		return slices.Concat(p[:at], []byte{^p[at]}, p[at+1:]), false
	}
	v.acts--
	return p, false
}

type spoiledConn struct {
	io.ReadWriteCloser
	vandal *vandal
}

func (c spoiledConn) Write(p []byte) (int, error) {
	arrives, cut := c.vandal.spoil(p)
	if _, err := c.ReadWriteCloser.Write(arrives); err != nil {
		return 0, err
	}
	if cut {
		c.Close()
	}
	return len(p), nil
}

// serialEnd is one use of a line that never closes: what a user leaves half
// written or unread is met by the next.
type serialEnd struct{ net.Conn }

func useSerial(line net.Conn) serialEnd {
	_ = line.SetDeadline(time.Time{})
	return serialEnd{line}
}

func (e serialEnd) Close() error { return e.SetDeadline(time.Unix(1, 0)) }

// serial serves on such a line, as the guest does on virtio-serial.
func (s *testServer) serial(t *testing.T) dialFunc {
	host, guest := net.Pipe()
	var over atomic.Bool
	s.serving.Go(func() {
		for !over.Load() {
			s.Serve(s.wrap(useSerial(guest)))
		}
	})
	t.Cleanup(func() {
		over.Store(true)
		host.Close()
	})
	return func(context.Context) (io.ReadWriteCloser, error) { return useSerial(host), nil }
}

func TestNothingIsLostOnASpoiledCarrier(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { testSpoiled(t, seed) })
		})
	}
}

func testSpoiled(t *testing.T, seed uint64) {
	toGuest, toHost := &vandal{rng: rand.New(rand.NewPCG(seed, 1))}, &vandal{rng: rand.New(rand.NewPCG(seed, 2))}
	server := newTestServer(t)
	server.wrap = func(conn io.ReadWriteCloser) io.ReadWriteCloser { return spoiledConn{conn, toHost} }
	dial := server.dial
	if seed%2 == 1 {
		dial = server.serial(t)
	}
	// The second epoch meets what the first left behind, and copies of it.
	for range 2 {
		client := connect(t, func(ctx context.Context) (io.ReadWriteCloser, error) {
			conn, err := dial(ctx)
			return spoiledConn{conn, toGuest}, err
		}, nil)
		var all sync.WaitGroup
		for i, size := range []int{0, 1, 5000, 300 << 10, 1 << 20} {
			all.Go(func() { expectEcho(t, client, noise(seed+uint64(i), size)) })
		}
		all.Wait()
		client.Close()
	}
	server.Close()
	for _, v := range []*vandal{toGuest, toHost} {
		v.mu.Lock()
		if v.acts == 0 {
			t.Error("nothing was spoiled")
		}
		v.mu.Unlock()
	}
}

func TestHandshakeFindsItsPlaceInsideACutFrame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newTestServer(t)
		dial := server.serial(t)
		old, _ := dial(t.Context())
		_, err := old.Write(frame{epoch: 7, payload: noise(1, maxPayload)}.appendTo(nil)[:headerSize+1])
		must(t, err)
		start := time.Now()
		expectEcho(t, connect(t, dial, nil), []byte("found"))
		if waited := time.Since(start); waited >= regreetAfter {
			t.Errorf("it took a second greeting, after %v", waited)
		}
	})
}

func TestNewEpochWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newTestServer(t)
		old := connect(t, server.dial, nil)
		input, _ := io.Pipe()
		defer input.Close()
		running := make(chan error)
		go func() {
			_, err := old.Exec(t.Context(), Command{Stdin: input})
			running <- err
		}()
		synctest.Wait()

		current := connect(t, server.dial, nil)
		if err := <-running; !errors.Is(err, ErrDown) || !errors.Is(old.Err(), ErrDown) {
			t.Errorf("the old command ends with %v, and its client with %v", err, old.Err())
		}
		// Nor can the old epoch come back, by either greeting.
		for _, kind := range []frameKind{kindStart, kindResume} {
			conn, _ := server.dial(t.Context())
			_, err := conn.Write(frame{kind: kind, version: version, epoch: old.mux.epoch}.appendTo(nil))
			must(t, err)
			if f := awaitFrame(newFrameReader(conn), kindBye, kindWelcome); f.kind != kindBye {
				t.Errorf("greeting %d gets frame %d", kind, f.kind)
			}
			conn.Close()
		}
		expectEcho(t, current, []byte("still here"))
	})
}

// awaitFrame returns the next frame of one of the kinds, or a data frame at the end.
func awaitFrame(r *frameReader, kinds ...frameKind) frame {
	for {
		f, err := r.next()
		if err == nil && slices.Contains(kinds, f.kind) || err != nil && !errors.Is(err, errPadding) {
			return f
		}
	}
}

// A switchable dials a server while it is on, and can be cut.
type switchable struct {
	server *testServer
	mu     sync.Mutex
	conn   io.Closer
	off    bool
	dials  int
	calls  atomic.Int64
}

var errGone = errors.New("the machine is gone")

func (s *switchable) dial(ctx context.Context) (io.ReadWriteCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dials++; s.off {
		return nil, errGone
	}
	conn, err := s.server.dial(ctx)
	s.conn = conn
	return countedConn{conn, &s.calls}, err
}

func (s *switchable) turn(on bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.off = !on; s.off {
		s.conn.Close()
	}
}

type countedConn struct {
	io.ReadWriteCloser
	calls *atomic.Int64
}

func (c countedConn) Read(p []byte) (int, error) {
	defer c.calls.Add(1)
	return c.ReadWriteCloser.Read(p)
}

func (c countedConn) Write(p []byte) (int, error) {
	defer c.calls.Add(1)
	return c.ReadWriteCloser.Write(p)
}

func TestIdleLinkIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		line := &switchable{server: newTestServer(t)}
		client := connect(t, line.dial, nil)
		expectEcho(t, client, noise(1, 1<<20))
		synctest.Wait()
		before := line.calls.Load()
		time.Sleep(24 * time.Hour)
		if calls := line.calls.Load() - before; calls != 0 {
			t.Errorf("%d reads and writes in an idle day", calls)
		}
		expectEcho(t, client, []byte("awake"))
	})
}

func TestOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newTestServer(t)
		if _, err := server.Dial("example.com", 80); !errors.Is(err, errNoHost) {
			t.Errorf("before any host, Dial gives %v", err)
		}
		line := &switchable{server: server}
		client := connect(t, line.dial, func(conn net.Conn, _ string, _ int) { conn.Close() })

		// A redial is waited out.
		line.turn(false)
		synctest.Wait()
		time.AfterFunc(grace/10, func() { line.turn(true) })
		conn, err := server.Dial("example.com", 80)
		must(t, err)
		conn.Close()

		// A longer outage is not, but the epoch lasts.
		line.turn(false)
		time.Sleep(reconnectTimeout / 2)
		if _, err := server.Dial("example.com", 80); !errors.Is(err, errNoHost) || !server.guest.isAway() {
			t.Errorf("with no host, Dial gives %v and away is %v", err, server.guest.isAway())
		}
		line.turn(true)
		expectEcho(t, client, []byte("back"))
		if server.guest.isAway() {
			t.Error("the guest takes the host to be away")
		}

		// In the end both sides give up.
		line.turn(false)
		<-client.Done()
		<-server.mux.ctx.Done()
		if !errors.Is(client.Err(), errGone) || line.dials > 150 {
			t.Errorf("the client ends with %v after %d dials", client.Err(), line.dials)
		}
	})
}

// lateConn is a guest's end whose writes wait for speak.
type lateConn struct {
	io.ReadWriteCloser
	speak <-chan struct{}
}

func (c lateConn) Write(p []byte) (int, error) {
	<-c.speak
	return c.ReadWriteCloser.Write(p)
}

// lateServer holds back its answers on each new connection for delay().
func lateServer(t *testing.T, delay func() time.Duration) *switchable {
	server := newTestServer(t)
	server.wrap = func(conn io.ReadWriteCloser) io.ReadWriteCloser {
		late, cancel := context.WithTimeout(t.Context(), delay())
		t.Cleanup(cancel)
		return lateConn{conn, late.Done()}
	}
	return &switchable{server: server}
}

func TestASilentCarrierIsRedialled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var carriers atomic.Int64
		line := lateServer(t, func() time.Duration { return time.Duration(carriers.Add(1)%2) * time.Hour })
		start := time.Now()
		client := connect(t, line.dial, nil)
		line.turn(false)
		line.turn(true)
		expectEcho(t, client, []byte("heard"))
		if waited := time.Since(start); line.dials != 4 || waited > 2*hangUpAfter+time.Second {
			t.Errorf("two silent carriers cost %d dials and %v", line.dials, waited)
		}
	})
}

func TestASlowGuestGetsThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		line := lateServer(t, func() time.Duration { return 10 * hangUpAfter })
		expectEcho(t, connect(t, line.dial, nil), []byte("at last"))
		if line.dials != 5 {
			t.Errorf("it took %d dials", line.dials)
		}
	})
}

func TestAFrozenGuestKeepsItsEpoch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var frozen atomic.Bool
		line := &switchable{server: newTestServer(t)}
		client := connect(t, func(ctx context.Context) (io.ReadWriteCloser, error) {
			if frozen.Load() {
				host, _ := net.Pipe()
				return host, nil
			}
			return line.dial(ctx)
		}, nil)
		frozen.Store(true)
		line.turn(false)
		time.Sleep(10 * reconnectTimeout)
		if err := client.Err(); err != nil {
			t.Errorf("the host gave up: %v", err)
		}
	})
}

func TestConnectFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if _, err := Connect(t.Context(), (&switchable{off: true}).dial, nil); !errors.Is(err, errGone) {
			t.Errorf("with no machine: %v", err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := Connect(ctx, func(context.Context) (io.ReadWriteCloser, error) {
			host, _ := net.Pipe()
			return host, nil
		}, nil)
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("with a silent guest: %v", err)
		}
	})
}

func TestConnectContextBoundsOnlyTheHandshake(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	client, err := Connect(ctx, newTestServer(t).dial, nil)
	must(t, err)
	defer client.Close()
	cancel()
	expectEcho(t, client, []byte("on"))
}

func TestAConnectionWaitsForTheHostThatTakesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newTestServer(t)
		line := &switchable{server: server}
		connect(t, line.dial, nil).Leave()
		synctest.Wait()
		dialled, asked := make(chan error, 1), make(chan string, 1)
		go func() {
			_, err := server.Dial("example.com", 80)
			dialled <- err
		}()
		time.Sleep(grace / 2)
		connect(t, line.dial, func(conn net.Conn, host string, _ int) { asked <- host; conn.Close() })
		must(t, <-dialled)
		if host := <-asked; host != "example.com" {
			t.Errorf("the new host is asked for %q", host)
		}
	})
}
