// Package ports knows which ports listen in each sandbox, and forwards some of them
// to the host's loopback: for good, or for the one request that ends a sign-in. Ports
// owns that under its lock. One goroutine asks each guest, and two for each port on the host accept.
package ports

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"cohort/session/events"
	"cohort/session/loopback"
	"cohort/session/project"
	"cohort/session/sandbox"
	"cohort/store"
	"cohort/vm/link"
	"cohort/vm/problem"
)

// Port is a TCP port in a sandbox.
type Port struct {
	Port      int  `json:"port"`
	Listening bool `json:"listening"`
	// Host is the port on the host's loopback that leads to it, or 0.
	Host int `json:"host,omitempty"`
	// SignIn is the link, chosen by the guest, of a sign-in that is to end at the port.
	SignIn string `json:"sign_in,omitempty"`
}

// SSHLine returns the command that makes a forwarded port reach the user's own
// machine, if env shows that they came by ssh.
func (p Port) SSHLine(env []string) string {
	values := map[string]string{}
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	ends := strings.Fields(values["SSH_CONNECTION"]) // the client's address and port, then the server's
	if len(ends) != 4 {
		return ""
	}
	line := fmt.Sprintf("ssh -N -L %d:127.0.0.1:%d ", p.Port, cmp.Or(p.Host, p.Port))
	if ends[3] != "22" {
		line += "-p " + ends[3] + " "
	}
	if user := values["USER"]; user != "" {
		line += user + "@"
	}
	return line + ends[2]
}

// Ports is the ports of one session's sandboxes.
type Ports struct {
	Events    *events.Hub
	Sandboxes *sandbox.Sandboxes
	// AfterOutput is called whenever the guest is asked, which is a moment after a pane has printed.
	AfterOutput func(*sandbox.Conn)
	// LinksShown, if set, returns the web addresses on a sandbox's panes, the newest of each first.
	LinksShown func(*sandbox.Sandbox) []string

	mu        sync.Mutex
	listening sandbox.ConnSlot[listeners]
	forwards  sandbox.ConnSlot[map[int]*forwarded] // nil until Attach; the map is guarded by mu
	awaited   map[int]*awaited                     // by port, for all sandboxes
}

// forwarded is a listener on the host. It is guarded by ps.mu.
type forwarded struct {
	stop context.CancelFunc
	host int // 0 until it listens
	err  error
}

// Attach is the sandbox.Service.
func (ps *Ports) Attach(_ context.Context, op *sandbox.Operation) error {
	conn := op.Sandbox.Conn()
	ps.forwards.Set(conn, map[int]*forwarded{})
	conn.Go(func() { ps.watchListening(conn) })
	ps.update(conn)
	return nil
}

// SettingsChanged forwards the ports that the settings now name.
func (ps *Ports) SettingsChanged(conn *sandbox.Conn, _ project.Settings) { ps.update(conn) }

// List returns the ports that listen or are forwarded, in order. conn may be nil.
func (ps *Ports) List(conn *sandbox.Conn) (ports []Port) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	listening, forwards := ps.listening.Get(conn), ps.forwards.Get(conn)
	if len(listening.ports)+len(forwards) == 0 {
		return nil
	}
	numbers := slices.AppendSeq(slices.Clone(listening.ports), maps.Keys(forwards))
	slices.Sort(numbers)
	for _, number := range slices.Compact(numbers) {
		port := Port{Port: number, Listening: slices.Contains(listening.ports, number), SignIn: listening.signIns[number].Link}
		if f := forwards[number]; f != nil {
			port.Host = f.host
		}
		ports = append(ports, port)
	}
	return ports
}

// Forward starts or stops forwarding a port of a running sandbox, for this boot and later ones.
func (ps *Ports) Forward(ctx context.Context, name string, number int, on bool) (Port, error) {
	conn, err := ps.Sandboxes.Connected(ctx, name)
	if err != nil {
		return Port{}, err
	}
	sb := conn.Sandbox
	if !on && slices.Contains(sb.Settings().Ports, number) {
		return Port{}, problem.New("port %d is forwarded because the settings say so", number).Hint("Take it out of ports under [sandbox] in cohort.toml")
	}
	if err := sb.Operate(ctx, func(op *sandbox.Operation) error {
		conn = sb.Conn()
		return op.Update(func(record *store.Sandbox) {
			record.Forwarded = slices.DeleteFunc(slices.Clone(record.Forwarded), func(other int) bool { return other == number })
			if on {
				record.Forwarded = append(record.Forwarded, number)
			}
		})
	}); err != nil {
		return Port{}, err
	}
	ps.update(conn)
	port := Port{Port: number}
	err = ps.Events.Await(ctx, func() (bool, error) {
		ps.mu.Lock()
		defer ps.mu.Unlock()
		port.Listening = slices.Contains(ps.listening.Get(conn).ports, number)
		if f := ps.forwards.Get(conn)[number]; f != nil {
			port.Host = f.host
			return f.host != 0, f.err
		} else if on {
			return false, sb.NotRunning()
		}
		return true, nil
	})
	return port, err
}

// update makes the host's loopback listeners match what the sandbox is to have.
func (ps *Ports) update(conn *sandbox.Conn) {
	defer ps.Events.Changed()
	ps.mu.Lock()
	defer ps.mu.Unlock()
	forwards := ps.forwards.Get(conn)
	if forwards == nil {
		return
	}
	sb := conn.Sandbox
	wanted := slices.Concat(sb.Settings().Ports, sb.Record().Forwarded)
	for port, f := range forwards {
		if !slices.Contains(wanted, port) || f.err != nil {
			f.stop()
			delete(forwards, port)
		}
	}
	for _, port := range wanted {
		if forwards[port] != nil {
			continue
		}
		ctx, stop := context.WithCancel(conn.Context())
		f := &forwarded{stop: stop}
		if conn.Go(func() {
			err := ps.forward(ctx, conn, port, f)
			ps.Events.Edit(&ps.mu, func() { f.host, f.err = 0, cmp.Or(err, ctx.Err()) })
			ps.Events.Report(sb.Name, err)
		}) {
			forwards[port] = f
		}
	}
}

// forward relays the user's own connections to a port in the guest until ctx ends.
// If the same port is taken on the host, as by a fork's parent, it uses a free one.
func (ps *Ports) forward(ctx context.Context, conn *sandbox.Conn, port int, f *forwarded) error {
	name := conn.Sandbox.Name
	host, err := loopback.Listen(port)
	if err != nil {
		if host, err = loopback.Listen(0); err != nil {
			return fmt.Errorf("cannot forward port %d: %w", port, err)
		}
		ps.Events.Notify(events.Notice{Sandbox: name, Text: fmt.Sprintf("Port %d is taken on the host, so the sandbox's is at 127.0.0.1:%d", port, host.Number())})
	}
	ps.Events.Edit(&ps.mu, func() { f.host = host.Number() })
	seldom := rate.Sometimes{Interval: time.Minute} // A stranger could fill the log.
	err = host.Serve(ctx, func(ctx context.Context, outside *net.TCPConn) {
		defer ps.Sandboxes.Use(name)()
		defer conn.Sandbox.Spare() // A page that is being read has no connection.
		if inside, err := conn.Link.DialPort(ctx, port); err == nil {
			defer context.AfterFunc(ctx, func() { outside.Close(); inside.Close() })()
			link.Splice(outside, inside)
		}
	}, func(why error) {
		seldom.Do(func() {
			ps.Events.Report(name, fmt.Errorf("a connection to the forwarded port %d was refused: %w", host.Number(), why))
		})
	})
	if err != nil {
		return fmt.Errorf("port %d is no longer forwarded: %w", port, err)
	}
	return nil
}
