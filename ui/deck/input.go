package deck

import (
	"fmt"
	"slices"
	"time"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/dustin/go-humanize"

	"cohort/session"
	"cohort/session/layout"
	"cohort/ui/deck/keys"
	"cohort/ui/tty"
)

// repeatTime is how soon a key that repeats may follow without the prefix.
const repeatTime = 500 * time.Millisecond

// input handles an event from the terminal.
func (m *model) input(event uv.Event) {
	switch event := event.(type) {
	case uv.KeyPressEvent:
		m.lead()
		m.press(event)
	case uv.PasteEvent:
		m.lead()
		m.prefixed = false
		m.deliver("", event)
	case uv.MouseEvent:
		m.mouseEvent(event)
	case uv.FocusEvent:
		m.blurred = false
		m.lead()
	case uv.BlurEvent:
		m.blurred = true
	case uv.ForegroundColorEvent:
		m.foreground = event.Color
		m.takeColors()
	case uv.BackgroundColorEvent:
		m.background = event.Color
		m.takeColors()
	case tty.PasteTooLong:
		m.complain(fmt.Errorf("the paste is larger than %s, so none of it was sent\nPut it in a file of the project", humanize.IBytes(tty.MaxPaste)))
	}
}

func (m *model) press(event uv.KeyPressEvent) {
	key := keys.Name(event.Key())
	prefixed, repeating, numbering := m.prefixed, m.now.Before(m.repeatUntil), m.now.Before(m.numbersTill)
	m.prefixed, m.repeatUntil, m.numbersTill = false, time.Time{}, time.Time{}
	m.messages.flashUntil = time.Time{}
	bound, root := m.keymap.lookup(afterPrefix, key), m.keymap.lookup(anywhere, key)
	switch {
	case key == m.keymap.prefix && !prefixed:
		m.prefixed = true
	case key == m.keymap.prefix:
		m.deliver(key, event)
	case prefixed && bound == nil:
		if key != "Esc" {
			m.flash("%s %s does nothing. %s lists the keys.", keys.Label(m.keymap.prefix), keys.Label(key), m.keymap.label("help"))
		}
	case prefixed, repeating && bound != nil && bound.repeats:
		m.command(bound)
		if bound.repeats {
			m.repeatUntil = m.now.Add(repeatTime)
		}
	case root != nil:
		m.command(root)
	case numbering && len(key) == 1 && key >= "0" && key <= "9":
		m.focusNumber(int(key[0]-'0'+9) % 10)
	default:
		m.deliver(key, event)
	}
}

// command runs an action of the whole deck, which leaves any dialog or the panel.
func (m *model) command(a *action) {
	m.closeDialogs()
	m.panel.blur()
	m.run(a)
}

// run does an action, if there is one and this client may.
func (m *model) run(a *action) {
	if a != nil && (a.onlyLooks || m.mayChange()) {
		a.run(m)
	}
}

// mayChange reports whether this client may change anything, and says so if not.
func (m *model) mayChange() bool {
	if m.client.ReadOnly {
		m.flash("This client is read-only. %s detaches.", m.keymap.label("detach"))
	}
	return !m.client.ReadOnly
}

// deliver gives a key or a paste, whose key is empty, to what has the keyboard.
func (m *model) deliver(key string, event uv.Event) {
	m.withdrawOffer(key)
	copying := m.copies[m.state.Layout.Focused()]
	switch paste, _ := event.(uv.PasteEvent); {
	case len(paste.Content) > maxFieldPaste && !m.paneHasKeys():
		m.flash("The paste is larger than %s, which only a pane takes.", humanize.IBytes(maxFieldPaste))
	case len(m.dialogs) > 0:
		m.dialogs[len(m.dialogs)-1].input(m, key, event)
	case m.panel.focused:
		m.panelInput(key, event)
	case copying != nil:
		m.copyInput(copying, key, event)
	default:
		m.typeIntoPane(key, event)
	}
}

func (m *model) typeIntoPane(key string, event uv.Event) {
	p := m.focused()
	if p.ID == 0 || !m.mayChange() {
		return
	}
	m.keyboard.note(m.now, event)
	sb := m.sandbox(p.Sandbox)
	switch idle := (sb.State == session.Stopped || sb.State == session.Unknown && sb.Failure != "") && len(sb.Steps) == 0; {
	case idle && key == "Enter":
		m.resume(sb)
	case idle:
		m.flash("%s is not running. Press Enter.", sb.Name)
	case p.ExitStatus != nil:
		m.flash("The command has ended. %s closes its pane.", m.keymap.label("kill-pane"))
	default:
		m.keyboard.send(m.now, m.typingTargets(), event)
	}
}

// typingTargets lists the panes that get what is typed. Synchronized input
// never crosses between the host and sandboxes.
func (m *model) typingTargets() []layout.PaneID {
	w, focused := m.state.Layout.Window(), m.focused()
	if !w.SyncInput {
		return []layout.PaneID{focused.ID}
	}
	return slices.DeleteFunc(w.Panes(), func(id layout.PaneID) bool {
		p := m.pane(id)
		return id != focused.ID && (!m.running(p) || onHost(p) != onHost(focused) || m.copies[id] != nil)
	})
}

// route returns the way for typing to take, while the model has no use for it.
func (m *model) route() *route {
	if m.client.ReadOnly || m.prefixed || m.now.Before(m.repeatUntil) || m.now.Before(m.numbersTill) ||
		!m.paneHasKeys() || !m.running(m.focused()) {
		return nil
	}
	return &route{m.typingTargets(), m.keymap}
}

func (m *model) paneHasKeys() bool {
	return len(m.dialogs) == 0 && !m.panel.focused && m.copies[m.state.Layout.Focused()] == nil
}
