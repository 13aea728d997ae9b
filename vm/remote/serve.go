package remote

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/problem"
)

// Local is what Serve passes on.
type Local struct {
	// Dir is the folder of one Options.Owner. The back ends keep their state in it too.
	Dir      string
	Backends []vm.Backend
	Images   *image.Cache
	Binaries string // the folder of the running program
	// Stock, if set, is a folder of volumes that need not be sent.
	Stock string
}

type server struct {
	Local
	volumes volumes
	// alone is closed once every earlier server for Dir has gone, or failed to.
	alone    chan struct{}
	aloneErr error
	calls    sync.RWMutex // shared by the calls under way

	mu           sync.Mutex
	machines     map[vm.ID]vm.Machine
	machineLocks map[vm.ID]*sync.Mutex
	keepers      sync.WaitGroup
	ctx          context.Context
}

// Serve answers one Host on in and out, until it goes or ctx ends, and then
// finishes the calls under way. It ends an earlier server for the same folder with
// SIGTERM, as that one may not have noticed that its connection broke.
func Serve(ctx context.Context, in io.Reader, out io.Writer, local Local) error {
	lock, err := openLock(local.Dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if _, err := fmt.Fprintf(out, "\n%s %d %s %s\n", greetingMark, protocol, runtime.GOOS, runtime.GOARCH); err != nil {
		return err
	}
	ctx, end := context.WithCancel(ctx)
	defer end()
	s := &server{
		Local: local, volumes: volumes{dir: local.Dir, stock: local.Stock}, ctx: ctx,
		alone: make(chan struct{}), machines: map[vm.ID]vm.Machine{}, machineLocks: map[vm.ID]*sync.Mutex{},
	}
	go func() {
		defer close(s.alone)
		if s.aloneErr = takeOver(ctx, lock); s.aloneErr == nil {
			s.aloneErr = s.volumes.sweepDrafts()
		}
	}()
	serveHTTP2(ctx, in, out, s)
	end()
	s.calls.Lock()
	<-s.alone
	s.keepers.Wait()
	return nil
}

func openLock(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(dir, "lock"), os.O_CREATE|os.O_RDWR, 0o600)
}

// Displace ends the server for a Local.Dir, and keeps later ones waiting until the result is closed.
func Displace(ctx context.Context, dir string) (io.Closer, error) {
	lock, err := openLock(dir)
	if err != nil {
		return nil, err
	}
	if err := takeOver(ctx, lock); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// takeOver uses a record lock, for which the kernel names the holder.
func takeOver(ctx context.Context, file *os.File) error {
	for told := int32(0); ; {
		lock := syscall.Flock_t{Type: syscall.F_WRLCK}
		err := syscall.FcntlFlock(file.Fd(), syscall.F_SETLK, &lock)
		if !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EACCES) {
			return err
		}
		// A second signal would kill it in the middle of a call.
		if syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &lock) == nil && lock.Type != syscall.F_UNLCK && lock.Pid > 1 && lock.Pid != told {
			told = lock.Pid
			_ = syscall.Kill(int(told), syscall.SIGTERM) // It may have just ended.
		}
		if err := vm.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

// serveHTTP2 serves HTTP/2 on in and out, until either breaks or ctx ends.
func serveHTTP2(ctx context.Context, in io.Reader, out io.Writer, handler http.Handler) {
	near, far := net.Pipe()
	defer far.Close()
	go func() { _, _ = io.Copy(far, in); far.Close() }()
	go func() { _, _ = io.Copy(out, far); far.Close() }()
	ctx, end := context.WithCancel(ctx)
	defer end()
	server := &http.Server{
		Handler: handler, Protocols: onlyHTTP2(),
		HTTP2: &http.HTTP2Config{
			SendPingTimeout: 3 * pingAfter, PingTimeout: 3 * pingWait,
			MaxConcurrentStreams: 8192, // Each machine keeps three open.
			// The client keeps a buffer of this size for each link, and 512 KiB if it is not told.
			MaxReadFrameSize: 32 << 10,
			// Guests that read nothing must not use up the room of the others.
			MaxReceiveBufferPerStream: 2 << 20, MaxReceiveBufferPerConnection: 1 << 30,
		},
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				end()
			}
		},
	}
	_ = server.Serve(&oneConn{ctx: ctx, conn: near}) // It ends with ctx.
}

// oneConn is a listener with a single connection.
type oneConn struct {
	ctx      context.Context
	conn     net.Conn
	accepted bool
}

func (l *oneConn) Accept() (net.Conn, error) {
	if !l.accepted {
		l.accepted = true
		return l.conn, nil
	}
	<-l.ctx.Done()
	return nil, net.ErrClosed
}

func (l *oneConn) Close() error   { return l.conn.Close() }
func (l *oneConn) Addr() net.Addr { return l.conn.LocalAddr() }

// An exchange is one call being answered.
type exchange struct {
	*server
	request
	ctx context.Context
	raw io.Reader // what follows the request
	out http.ResponseWriter
	// relay is set by a call whose result is followed by a link.
	relay   io.ReadWriteCloser
	sending sync.Mutex
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !s.calls.TryRLock() {
		panic(http.ErrAbortHandler) // The server is ending.
	}
	defer s.calls.RUnlock()
	body := bufio.NewReader(r.Body)
	x := &exchange{server: s, ctx: r.Context(), raw: body, out: w}
	line, err := readLine(body)
	if err == nil {
		err = json.Unmarshal(line, &x.request)
	}
	if <-s.alone; s.ctx.Err() != nil {
		panic(http.ErrAbortHandler)
	}
	var result reply
	if err = errors.Join(err, s.aloneErr); err == nil {
		result, err = x.answer(strings.TrimPrefix(r.URL.Path, "/"))
	}
	if err != nil {
		result = reply{Wire: problem.ToWire(err), Isolation: result.Isolation} // See vm.ErrCannotBoot.
	}
	x.send(result)
	if x.relay != nil {
		x.splice()
	}
}

// send ignores a failure, since that has ended x.ctx.
func (x *exchange) send(r reply) {
	x.sending.Lock()
	defer x.sending.Unlock()
	_ = json.NewEncoder(flushing{x.out}).Encode(r)
}

func (x *exchange) report(step vm.Step) { x.send(reply{Step: &step}) }

// splice relays the link until either side closes it.
func (x *exchange) splice() {
	defer x.relay.Close()
	go func() {
		_, _ = io.Copy(x.relay, x.raw)
		x.relay.Close()
	}()
	defer context.AfterFunc(x.ctx, func() { x.relay.Close() })()
	_, _ = io.Copy(flushing{x.out}, x.relay)
}

// flushing sends each write at once.
type flushing struct{ to http.ResponseWriter }

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.to.Write(p)
	if err == nil {
		err = http.NewResponseController(f.to).Flush()
	}
	return n, err
}
