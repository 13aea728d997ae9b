package session

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"cohort/session/events"
	"cohort/session/loopback"
	"cohort/vm/link"
	"cohort/vm/problem"
)

// Port is a TCP port in a sandbox.
type Port struct {
	Port      int  `json:"port"`
	Listening bool `json:"listening"`
	// Host is the port on the host's loopback that leads to it, or 0.
	Host int `json:"host,omitempty"`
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

// forwarded is a listener on the host. It is guarded by m.mu.
type forwarded struct {
	stop context.CancelFunc
	host int // 0 until it listens
	err  error
}

// describePorts may be called on nil. The caller holds m.mu.
func (conn *connection) describePorts() (ports []Port) {
	if conn == nil {
		return nil
	}
	numbers := slices.AppendSeq(slices.Clone(conn.listening), maps.Keys(conn.ports))
	slices.Sort(numbers)
	for _, number := range slices.Compact(numbers) {
		port := Port{Port: number, Listening: slices.Contains(conn.listening, number)}
		if f := conn.ports[number]; f != nil {
			port.Host = f.host
		}
		ports = append(ports, port)
	}
	return ports
}

// Forward starts or stops forwarding a port of a running sandbox, for this boot and later ones.
func (m *Manager) Forward(ctx context.Context, name string, number int, on bool) (Port, error) {
	sb, conn, err := m.connected(ctx, name)
	if err != nil {
		return Port{}, err
	}
	if !on && slices.Contains(m.settings(sb).Ports, number) {
		return Port{}, problem.New("port %d is forwarded because the settings say so", number).Hint("Take it out of ports under [sandbox] in cohort.toml")
	}
	if err := m.operate(ctx, name, func(op *operation) error {
		record := sb.record
		record.Forwarded = slices.DeleteFunc(slices.Clone(record.Forwarded), func(other int) bool { return other == number })
		if on {
			record.Forwarded = append(record.Forwarded, number)
		}
		return op.commit(record)
	}); err != nil {
		return Port{}, err
	}
	m.forwardPorts(sb)
	port := Port{Port: number}
	err = m.Events.Await(ctx, func() (bool, error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		port.Listening = slices.Contains(conn.listening, number)
		if f := conn.ports[number]; f != nil {
			port.Host = f.host
			return f.host != 0, f.err
		} else if on {
			return false, sb.notRunning()
		}
		return true, nil
	})
	return port, err
}

// forwardPorts makes the host's loopback listeners match what the sandbox is to have.
func (m *Manager) forwardPorts(sb *sandbox) {
	defer m.Events.Changed()
	m.mu.Lock()
	defer m.mu.Unlock()
	conn := sb.conn
	if conn == nil || !conn.ready {
		return
	}
	wanted := slices.Concat(sb.settings.Ports, sb.record.Forwarded)
	for port, f := range conn.ports {
		if !slices.Contains(wanted, port) || f.err != nil {
			f.stop()
			delete(conn.ports, port)
		}
	}
	for _, port := range wanted {
		if conn.ports[port] == nil {
			ctx, stop := context.WithCancel(conn.ctx)
			f := &forwarded{stop: stop}
			conn.ports[port] = f
			conn.work.Go(func() {
				err := m.forward(ctx, sb.name, conn.link, port, f)
				m.edit(func() { f.host, f.err = 0, cmp.Or(err, ctx.Err()) })
				m.Events.Report(sb.name, err)
			})
		}
	}
}

// forward relays the user's own connections to a port in the guest until ctx ends.
// If the same port is taken on the host, as by a fork's parent, it uses a free one.
func (m *Manager) forward(ctx context.Context, name string, guest *link.Client, port int, f *forwarded) error {
	host, err := loopback.Listen(port)
	if err != nil {
		if host, err = loopback.Listen(0); err != nil {
			return fmt.Errorf("cannot forward port %d: %w", port, err)
		}
		m.Events.Notify(events.Notice{Sandbox: name, Text: fmt.Sprintf("Port %d is taken on the host, so the sandbox's is at 127.0.0.1:%d", port, host.Number())})
	}
	m.edit(func() { f.host = host.Number() })
	seldom := rate.Sometimes{Interval: time.Minute} // A stranger could fill the log.
	err = host.Serve(ctx, func(ctx context.Context, outside *net.TCPConn) {
		if inside, err := guest.DialPort(ctx, port); err == nil {
			defer context.AfterFunc(ctx, func() { outside.Close(); inside.Close() })()
			link.Splice(outside, inside)
		}
	}, func(why error) {
		seldom.Do(func() {
			m.Events.Report(name, fmt.Errorf("a connection to the forwarded port %d was refused: %w", host.Number(), why))
		})
	})
	if err != nil {
		return fmt.Errorf("port %d is no longer forwarded: %w", port, err)
	}
	return nil
}
