package qemu

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"cohort/vm/vmm"
)

// monitorBytes bounds what one connection takes from a QEMU that may be hostile.
const monitorBytes = 64 << 20

// monitor is a connection to QMP, QEMU's control protocol.
type monitor struct {
	conn     *net.UnixConn
	replies  *json.Decoder
	hasEvent bool // an event has come since awaitEvent last returned
}

type object = map[string]any

// withMonitor connects for as long as use runs. QEMU serves one client at a time.
func withMonitor(ctx context.Context, jail vmm.Jail, socket string, use func(*monitor) error) error {
	conn, err := jail.Dial(ctx, socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	m := &monitor{conn: conn, replies: json.NewDecoder(io.LimitReader(conn, monitorBytes))}
	if err := m.replies.Decode(new(object)); err != nil {
		return fmt.Errorf("QEMU sent no greeting: %w", err)
	}
	if err := m.call("qmp_capabilities", nil, nil); err != nil {
		return err
	}
	return use(m)
}

// call runs a command and decodes what it returns into result, unless that is nil.
func (m *monitor) call(command string, arguments object, result any) error {
	return m.send(command, arguments, nil, result)
}

// status is the guest's run state.
func (m *monitor) status() (string, error) {
	var guest struct{ Status string }
	err := m.call("query-status", nil, &guest)
	return guest.Status, err
}

// awaitEvent returns once anything has happened since its last call.
func (m *monitor) awaitEvent() error {
	if m.hasEvent {
		m.hasEvent = false
		return nil
	}
	return m.replies.Decode(new(object))
}

// sendFile hands QEMU a descriptor, which the address "fd:NAME" then stands for.
func (m *monitor) sendFile(name string, f *os.File) error {
	return m.send("getfd", object{"fdname": name}, unix.UnixRights(int(f.Fd())), nil)
}

func (m *monitor) send(command string, arguments object, rights []byte, result any) error {
	request, err := json.Marshal(struct {
		Execute   string `json:"execute"`
		Arguments object `json:"arguments,omitempty"`
		ID        string `json:"id"`
	}{command, arguments, command})
	if err != nil {
		return err
	}
	if _, _, err := m.conn.WriteMsgUnix(request, rights, nil); err != nil {
		return fmt.Errorf("QEMU's %s: %w", command, err)
	}
	for {
		var reply struct {
			ID     string
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		switch err := m.replies.Decode(&reply); {
		case err != nil:
			return fmt.Errorf("QEMU's %s: %w", command, err)
		case reply.ID != command: // an event, or the answer to a client that has gone
			m.hasEvent = true
		case reply.Error != nil:
			return fmt.Errorf("QEMU's %s: %q", command, reply.Error.Desc)
		case result == nil:
			return nil
		default:
			return json.Unmarshal(reply.Return, result)
		}
	}
}
