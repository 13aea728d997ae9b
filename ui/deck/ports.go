package deck

import (
	"context"
	"fmt"
	"slices"

	"cohort/session"
)

// announcePorts tells of the ports that have started to listen since the state old.
func (m *model) announcePorts(old session.State) {
	for _, sb := range m.state.Sandboxes {
		before := find(old.Sandboxes, func(s session.Sandbox) bool { return s.Name == sb.Name }).Ports
		for _, port := range sb.Ports {
			if port.Listening && !slices.ContainsFunc(before, func(p session.Port) bool { return p.Port == port.Port && p.Listening }) {
				m.announcePort(sb.Name, port)
			}
		}
	}
}

func (m *model) announcePort(sandbox string, port session.Port) {
	text := fmt.Sprintf("Port %d is listening\n%s forwards it to the host", port.Port, m.keymap.label("ports"))
	if port.Host != 0 {
		text = fmt.Sprintf("Port %d is at http://127.0.0.1:%d", port.Port, port.Host)
		if line := port.SSHLine(m.env); line != "" {
			text += "\n" + line
		}
	}
	m.post(message{Notice: session.Notice{Time: m.now, Sandbox: sandbox, Text: text}})
}

// pickPort lists a sandbox's ports. Choosing one forwards it, and shows the way there.
func (m *model) pickPort(sb session.Sandbox) {
	if len(sb.Ports) == 0 {
		m.flash("Nothing listens in %s.", sb.Name)
		return
	}
	manager := m.manager
	var options []option
	for _, port := range sb.Ports {
		note := "not forwarded"
		if port.Host != 0 {
			note = fmt.Sprintf("127.0.0.1:%d", port.Host)
		}
		if !port.Listening {
			note = "nothing listens · " + note
		}
		number := fmt.Sprint(port.Port)
		options = append(options, option{label: m.look.text.Render(number), note: m.look.muted.Render(note), terms: []string{number}, choose: func(m *model) {
			m.later(func(ctx context.Context) effect {
				forwarded, err := manager.Forward(ctx, sb.Name, port.Port, true)
				return func(m *model) {
					if m.report("", err); err == nil {
						m.announcePort(sb.Name, forwarded)
					}
				}
			})
		}})
	}
	m.pick(&picker{title: "ports of " + sb.Name, verb: "forward", options: options}, "a port")
}
