package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unique"

	"cohort/session/background"
	"cohort/session/callback"
	"cohort/session/config"
	"cohort/session/events"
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

// A Conn is one epoch of a sandbox's link. The services hang on it, and end with it.
type Conn struct {
	Sandbox *Sandbox
	Machine vm.Machine
	Link    *link.Client
	// FreshBoot means that no earlier connection has seen this boot.
	FreshBoot bool
	// Written has the guest's PTYs, and how much each had written when the epoch began.
	Written map[string]int64
	// Printed fires when a pane's program writes.
	Printed events.Signal
	// Active fires when a program prints or connects, and so may care about the time.
	Active events.Signal

	// These two are for a Service. NewDisk means that the project has just been
	// copied in, and SetUpFailed that an earlier service has failed.
	NewDisk, SetUpFailed bool

	gateway     *egress.Gateway // nil if the guest has no network
	clock       clock
	gitIdentity map[string]string
	personal    atomic.Pointer[map[string]string]
	work        *background.Group
	slots       sync.Map
}

// Context ends when the services are to end.
func (c *Conn) Context() context.Context { return c.work.Context() }

// Go starts a goroutine that ends with Context, and reports whether it was not too late.
func (c *Conn) Go(work func()) bool { return c.work.Go(work) }

// SetPersonal replaces the variables for the user's shell, time zone and locale. The settings override them.
func (c *Conn) SetPersonal(variables map[string]string) { c.personal.Store(&variables) }

// Environment is what every program in the sandbox starts with.
func (c *Conn) Environment() (env []string) {
	sb := c.Sandbox
	settings := map[string]string{"BROWSER": callback.Opener}
	if personal := c.personal.Load(); personal != nil {
		maps.Copy(settings, *personal)
	}
	maps.Copy(settings, config.WithGitDefaults(sb.Settings().Env, c.gitIdentity))
	for _, variables := range []map[string]string{settings, sb.all.Parts.Access.LeaseTokens(sb)} {
		for _, name := range slices.Sorted(maps.Keys(variables)) {
			env = append(env, name+"="+variables[name])
		}
	}
	return env
}

// connect opens a new epoch with a running machine, under today's policy.
func (op *Operation) connect() error {
	gateway, roots, err := op.all.Parts.Access.Open(op.Sandbox)
	if err != nil {
		return err
	}
	return op.connectThrough(gateway, roots)
}

// connectThrough opens a new epoch. With a nil gateway the guest has no network.
func (op *Operation) connectThrough(gateway *egress.Gateway, roots []byte) error {
	sb := op.Sandbox
	op.Step("Waiting for the guest")
	conn := &Conn{Sandbox: sb, Machine: sb.machine, Written: map[string]int64{}, Printed: events.NewSignal(), Active: events.NewSignal(), gateway: gateway, work: background.New(op.ctx)}
	conn.clock.roots, conn.clock.woke = unique.Make(string(roots)), events.NewSignal()
	sb.shortage.edit(func() { sb.shortage.connected = true })
	status, err := conn.greet(link.Setup{Hostname: sb.Name, CA: roots})
	if err != nil {
		conn.close()
		return cmp.Or(sb.checkAnswers(), fmt.Errorf("the guest did not come up: %w%s", err, consoleTail(sb.machine)))
	}
	if status.Warning != "" {
		op.Warn("%s: %s", sb.Name, status.Warning)
	}
	conn.FreshBoot = status.FreshBoot
	for _, pty := range status.PTYs {
		conn.Written[pty.ID] = pty.End
	}
	op.enter(life{PhaseLinked, sb.machine, conn}, "its guest has answered")
	conn.Go(conn.reconnectIfLost)
	conn.Go(conn.reportLimits)
	conn.Go(conn.keepClock)
	return nil
}

func (c *Conn) greet(setup link.Setup) (status link.Status, err error) {
	ctx, cancel := c.whileRunning(c.Context(), answerWait)
	defer cancel()
	var host link.Host
	if c.gateway != nil {
		lookups := egress.NewLookups(c.gateway)
		host.Lookup = func(kind link.RecordType, name string) (_ link.Records, err error) {
			defer fault.Recover("the gateway", func(bug error) { err = bug })
			return lookups.Lookup(kind, name)
		}
		host.Outbound = func(captured net.Conn, name string, port int) {
			defer fault.Recover("the gateway", func(error) { captured.Close() })
			fault.Bug("gateway", name)
			c.Active.Fire()
			c.gateway.Serve(c.Context(), captured, name, port)
		}
	}
	c.Link, err = host.Connect(ctx, c.Machine.Dial)
	if err == nil {
		c.Go(c.pausePrograms)
		status, err = c.Link.Setup(ctx, setup)
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return status, err
}

// whileRunning returns a context for a request that the guest may never answer.
func (c *Conn) whileRunning(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, ended := context.WithCancelCause(ctx)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer in %s", limit))
	untilStuck, _ := c.Sandbox.shortage.periods()
	go func() {
		select {
		case <-untilStuck.Done():
			ended(context.Cause(untilStuck))
		case <-c.Machine.Done():
			ended(endOf(c.Machine))
		case <-ctx.Done():
			ended(nil)
		}
	}()
	return ctx, cancel
}

// reportLimits tells the deck of each limit that the sandbox's programs run into.
func (c *Conn) reportLimits() {
	// The pause keeps a guest from flooding the deck and the log.
	for ctx := c.Context(); ; _ = vm.Sleep(ctx, 3*time.Second) {
		limits, err := c.Link.AwaitLimits(ctx)
		if err != nil {
			return
		}
		for _, limit := range limits {
			c.Sandbox.all.Events.Report(c.Sandbox.Name, limit.Problem())
		}
	}
}

func (c *Conn) reconnectIfLost() {
	select {
	case <-c.Link.Done():
	case <-c.Machine.Done():
		c.Link.Fail(endOf(c.Machine)) // An operation may be waiting for the guest, ahead of the clean-up.
		return
	case <-c.Context().Done():
		return
	}
	if vm.Sleep(c.Context(), reconnectDelay) != nil {
		return
	}
	c.Sandbox.inBackground(func(op *Operation) {
		if op.Sandbox.conn == c {
			op.heedLaterStops()
			op.Disconnect("its link broke")
			_ = op.Start(op.ctx) // It shows as the sandbox's Failure.
		}
	})
}

// detachServices comes before anything that ends the guest's programs, so that
// their end is not taken for the user's wish to close their panes.
func (op *Operation) detachServices(cause string) {
	if conn := op.Sandbox.conn; conn != nil {
		op.enter(life{PhaseLinked, conn.Machine, conn}, cause)
		conn.work.Close()
	}
}

// Disconnect ends the epoch and leaves the machine as it is.
func (op *Operation) Disconnect(cause string) {
	op.detachServices(cause)
	if conn := op.Sandbox.conn; conn != nil {
		op.enter(life{PhaseLaunched, conn.Machine, nil}, cause)
		conn.close()
	}
}

func (c *Conn) close() {
	c.Sandbox.shortage.edit(func() { c.Sandbox.shortage.connected = false })
	c.work.Close()
	if c.Link != nil && hasEnded(c.Machine) {
		c.Link.Fail(endOf(c.Machine))
	} else if c.Link != nil {
		c.Link.Close()
	}
	if c.gateway != nil {
		c.gateway.Close()
	}
}
