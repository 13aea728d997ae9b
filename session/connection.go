package session

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"cohort/session/agent"
	"cohort/session/workspace"
	"cohort/vm"
	"cohort/vm/egress"
	"cohort/vm/fault"
	"cohort/vm/link"
)

const (
	// answerWait is how long a guest may take to boot and answer. Emulation on a
	// crowded host is slow.
	answerWait = 2 * time.Minute
	// reconnectDelay keeps a guest that breaks its link again and again from
	// keeping the daemon busy.
	reconnectDelay = time.Second
)

// A connection is one epoch of a sandbox's link, and all that hangs on it.
type connection struct {
	link    *link.Client
	gateway *egress.Gateway
	// ctx ends the goroutines in work: the panes' and the forwarded ports'.
	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup

	pair    *workspace.Pair // set before ready
	printed activity        // of its panes

	freshBoot bool
	startOwed bool // this boot's start commands wait for a set-up that works
	// written has the guest's PTYs, and how much each had written when the epoch began.
	written map[string]int64

	// These are guarded by m.mu.
	ready     bool           // panes and commands may run
	agent     *agent.Profile // the one that the guest is ready to run
	noAgent   error          // why the latest try left it without one
	turns     turnQueue
	flow      workspace.Flow
	behind    map[*pane]bool // the panes that have yet to catch up
	ports     map[int]*forwarded
	listening []int
}

// hold takes charge of a running machine, and notices if it ends by itself.
func (op *operation) hold(machine vm.Machine) {
	m, sb := op.Manager, op.sb
	m.edit(func() {
		sb.machine, sb.state = machine, Running
		m.spawn(func() {
			select {
			case <-machine.Done():
				m.edit(func() {
					if sb.machine == machine {
						m.inBackground(sb, (*operation).mourn)
					}
				})
			case <-m.ctx.Done():
			}
		})
	})
}

// mourn cleans up if the sandbox's machine has ended by itself.
func (op *operation) mourn() {
	machine := op.sb.machine
	if machine == nil || !hasEnded(machine) {
		return
	}
	failure := "its VM has ended\nIts files are kept. `cohort resume " + op.sb.name + "` starts it again" + lastWords(machine)
	op.powerOff()
	op.Events.Report(op.sb.name, op.observe())
	op.edit(func() { op.sb.failure = failure })
}

func hasEnded(machine vm.Machine) bool { return isClosed(machine.Done()) }

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

func lastWords(machine vm.Machine) string {
	if console := machine.Console(); console != "" {
		return "\nThe console's last lines:\n" + console
	}
	return ""
}

// connect opens a new epoch with a running machine, under today's policy.
func (op *operation) connect() error {
	sb := op.sb
	gateway, authority, err := op.newGateway(sb)
	if err != nil {
		return err
	}
	// The guest's programs may call out as soon as the link is up.
	op.Events.Report(sb.name, op.leases.Activate(sb.name))
	roots := slices.Concat(authority.PEM(), privateRoots())
	if staged := op.stagingOf(sb); staged != nil {
		roots = append(roots, staged.Roots...)
	}
	return op.connectThrough(gateway, link.Setup{Hostname: sb.name, CA: roots})
}

// connectThrough opens a new epoch. With a nil gateway the guest has no network.
func (op *operation) connectThrough(gateway *egress.Gateway, setup link.Setup) error {
	sb := op.sb
	op.step("Waiting for the guest")
	conn := &connection{gateway: gateway, written: map[string]int64{}, behind: map[*pane]bool{}, ports: map[int]*forwarded{}, printed: make(activity, 1)}
	conn.ctx, conn.cancel = context.WithCancel(op.ctx)
	status, err := conn.greet(sb.machine, setup)
	if err != nil {
		conn.close()
		return fmt.Errorf("the guest did not come up: %w%s", err, lastWords(sb.machine))
	}
	if status.Warning != "" {
		op.warn("%s: %s", sb.name, status.Warning)
	}
	conn.freshBoot = status.FreshBoot
	for _, pty := range status.PTYs {
		conn.written[pty.ID] = pty.End
	}
	op.edit(func() {
		sb.conn = conn
		op.spawn(func() { op.reconnectIfLost(sb, conn) })
	})
	return nil
}

func (conn *connection) greet(machine vm.Machine, setup link.Setup) (status link.Status, err error) {
	ctx, cancel := whileRunning(conn.ctx, machine, answerWait)
	defer cancel()
	var host link.Host
	if conn.gateway != nil {
		lookups := egress.NewLookups(conn.gateway)
		host.Lookup = func(kind link.RecordType, name string) (_ link.Records, err error) {
			defer fault.Recover("the gateway", func(bug error) { err = bug })
			return lookups.Lookup(kind, name)
		}
		host.Outbound = func(captured net.Conn, name string, port int) {
			defer fault.Recover("the gateway", func(error) { captured.Close() })
			fault.Bug("gateway", name)
			conn.gateway.Serve(conn.ctx, captured, name, port)
		}
	}
	conn.link, err = host.Connect(ctx, machine.Dial)
	if err == nil {
		status, err = conn.link.Setup(ctx, setup)
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return status, err
}

// whileRunning returns a context for a request that the guest may never answer.
func whileRunning(ctx context.Context, machine vm.Machine, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, ended := context.WithCancelCause(ctx)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer in %s", limit))
	go func() {
		select {
		case <-machine.Done():
			ended(errors.New("its VM ended"))
		case <-ctx.Done():
			ended(nil)
		}
	}()
	return ctx, cancel
}

func (m *Manager) reconnectIfLost(sb *sandbox, conn *connection) {
	select {
	case <-conn.link.Done():
	case <-conn.ctx.Done():
		return
	}
	select {
	case <-time.After(reconnectDelay):
	case <-conn.ctx.Done():
		return
	}
	m.edit(func() {
		m.inBackground(sb, func(op *operation) {
			if sb.conn == conn {
				op.disconnect()
				_ = op.start(m.ctx) // It shows as the sandbox's Failure.
			}
		})
	})
}

// openPanes lets the user in.
func (op *operation) openPanes() {
	sb, conn := op.sb, op.sb.conn
	op.edit(func() {
		conn.ready = true
		conn.work.Go(func() { op.watchListening(sb, conn) })
		wanted := map[string]bool{}
		for _, p := range op.panesOf(sb) {
			_, inGuest := conn.written[p.currentPTY()]
			wanted[p.currentPTY()] = p.describe().ExitStatus == nil
			op.follow(conn, p, inGuest)
		}
		conn.work.Go(func() {
			for pty := range conn.written {
				if !wanted[pty] { // Its pane was closed while the guest was out of reach.
					_ = conn.link.KillPTY(conn.ctx, pty)
				}
			}
		})
	})
	op.forwardPorts(sb)
}

// closePanes stops following the guest's PTYs, so that the end of their
// programs is not taken for the user's wish to close them.
func (op *operation) closePanes() {
	if conn := op.sb.conn; conn != nil {
		op.edit(func() { conn.ready = false })
		conn.cancel()
		conn.work.Wait()
	}
}

// disconnect ends the epoch and leaves the machine as it is.
func (op *operation) disconnect() {
	op.closePanes()
	if conn := op.sb.conn; conn != nil {
		op.edit(func() { op.sb.conn = nil })
		conn.close()
	}
}

func (conn *connection) close() {
	conn.cancel()
	if conn.link != nil {
		conn.link.Close()
	}
	if conn.gateway != nil {
		conn.gateway.Close()
	}
}
