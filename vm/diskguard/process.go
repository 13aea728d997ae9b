// Package diskguard pauses a machine before it outgrows its `disk`, or writes to a
// host's disk that is nearly full.
//
// Each running machine has a guard, which is this program started again. It is a
// process so that it works while there is no daemon, and it ends with the machine.
// It believes nothing that the guest says, and keeps no file, as the disk may be full.
// It holds a lock on the machine's folder, and serves a socket there: each line that
// it sends is a vm.Shortage, and each that it receives a vm.GuardOrder.
//
// In a guard, one goroutine owns all state, one measures, and two serve each
// connection. A Watch has one, which also replaces a guard that has died.
package diskguard

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/hostproc"
)

// A Subject is a machine, as its guard handles it.
type Subject struct {
	// Dir is on the file system that it writes to.
	Dir string
	// Freeze stops all of it. The guard calls it again and again while that is to last.
	Freeze func() error
	// Thaw undoes any Freeze, even an earlier guard's.
	Thaw func() error
	// Measure is nil for a disk that has a size of its own.
	Measure func(context.Context) (Usage, error)
	// QuietLook, if set, is the time between looks while no limit is near, or the file system hardly grows and has
	// room. It is for a kernel on which each is dear, and lets a writer get further past its limit.
	QuietLook time.Duration
}

// Usage is the room that a machine's files take, and how much of that is in deleted ones.
type Usage struct{ Bytes, Deleted int64 }

// A Kind of guard finds its Subject by an A, which is sent to it as JSON.
type Kind[A any] struct{ name string }

// A Post is where a guard is to stand.
type Post[A any] struct {
	// Dir is a private folder of the machine's, for the lock and the socket.
	Dir string
	// Process is that whose end is the machine's.
	Process hostproc.Process
	// DiskBytes is 0 while the limit is not known.
	DiskBytes int64
	Argument  A
}

const (
	socketName = "guard"
	// The guard's descriptors after the standard ones.
	lockFD, listenerFD = 3, 4
)

// Define names a kind. Call it to initialise a package's variable: in a guard of
// that kind it does the guard's work and exits, before any program's or test's main.
func Define[A any](name string, open func(Post[A]) (Subject, error)) Kind[A] {
	name = "cohort-guard-" + name
	if len(os.Args) != 2 || os.Args[0] != name {
		return Kind[A]{name}
	}
	if stand(open) != nil {
		os.Exit(1)
	}
	os.Exit(0)
	panic("unreachable")
}

func stand[A any](open func(Post[A]) (Subject, error)) error {
	unix.CloseOnExec(lockFD)
	unix.CloseOnExec(listenerFD)
	var post Post[A]
	if err := json.Unmarshal([]byte(os.Args[1]), &post); err != nil {
		return err
	}
	listener, err := net.FileListener(os.NewFile(listenerFD, socketName))
	if err != nil {
		return err
	}
	machine, err := post.Process.Watch(func() error { return nil }, os.ErrProcessDone)
	if err != nil {
		return err
	}
	subject, err := open(post)
	if err != nil {
		return err
	}
	g := newGuard(subject, post.DiskBytes)
	go func() {
		<-g.decided
		for {
			if conn, err := listener.Accept(); err == nil {
				go g.serve(machine.Life, conn)
			} else if vm.Sleep(machine.Life, time.Second) != nil {
				return
			}
		}
	}()
	debug.SetGCPercent(20)
	// This goroutine is tied to its thread until main, which would make each look cost more.
	var running sync.WaitGroup
	running.Go(func() { g.run(machine.Life) })
	running.Wait()
	return nil
}

func (g *guard) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	go func() {
		defer hangUp()
		for in := json.NewDecoder(conn); ; {
			var order vm.GuardOrder
			if in.Decode(&order) != nil {
				return
			}
			g.orders <- order
		}
	}()
	state, _ := g.shown.get()
	for err := error(nil); err == nil && json.NewEncoder(conn).Encode(state) == nil; {
		state, err = g.shown.next(ctx, state)
	}
}

// tryLock returns nil if a guard holds the lock.
func tryLock(dir string) (*os.File, error) {
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if taken, err := hostfs.TryLock(lock); !taken {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

// ensure starts a guard, unless there is one or the machine has ended.
func (k Kind[A]) ensure(post Post[A]) error {
	if post.Process.WaitFor(0) {
		return os.ErrProcessDone
	}
	lock, err := tryLock(post.Dir)
	if lock == nil {
		return err
	}
	defer lock.Close()
	os.Remove(filepath.Join(post.Dir, socketName)) // If it stays, Listen says so.
	listener, err := hostfs.Untrusted(post.Dir).Listen(socketName)
	if err != nil {
		return err
	}
	defer listener.Close()
	argument, err := json.Marshal(post)
	if err != nil {
		return err
	}
	self := "/proc/self/exe" // which outlasts an upgrade
	if runtime.GOOS != "linux" {
		if self, err = os.Executable(); err != nil {
			return err
		}
	}
	cmd := &exec.Cmd{
		Path: self, Args: []string{k.name, string(argument)}, Dir: "/", Env: append(os.Environ(), "GOMAXPROCS=2"),
		ExtraFiles: []*os.File{lock, listener}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("cannot start it: %w", err)
	}
	go cmd.Wait() //nolint:errcheck // only to collect it
	return nil
}

// AwaitEnd gives the guard of a machine that has ended a moment to follow it.
func AwaitEnd(dir string) {
	for began := time.Now(); time.Since(began) < 5*time.Second; time.Sleep(time.Millisecond) {
		if lock, err := tryLock(dir); lock != nil || err != nil {
			lock.Close()
			return
		}
	}
}
