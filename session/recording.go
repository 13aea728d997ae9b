package session

import (
	"context"
	"errors"
	"io"
	"math"
	"path/filepath"
	"time"

	"cohort/session/config"
	"cohort/session/home"
	"cohort/session/layout"
	"cohort/session/term"
	"cohort/session/trial/record"
	"cohort/store"
	"cohort/vm/link"
	"cohort/vm/link/files"
)

const (
	// echoWait is how long a typed line may take to show, before it counts as a password.
	echoWait = 5 * time.Second
	echoPoll = 50 * time.Millisecond
	// maxUnechoed bounds the lines that wait for that, as after a paste of thousands.
	maxUnechoed = 64
)

// openRecorder has what sandboxes were given since the user first took a snapshot of each.
func openRecorder(h home.Home) *record.Recorder {
	return record.NewRecorder(filepath.Join(h.Workspaces(), "recordings"))
}

func (m *Manager) recordLevel() config.Recording {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.user.Record
}

// obeyRecordSetting deletes every recording, if the user has switched them off.
func (m *Manager) obeyRecordSetting() {
	if m.recordLevel() == config.RecordOff {
		for _, name := range m.recordings.Sandboxes() {
			m.Events.Report(name, m.recordings.Forget(name))
		}
	}
}

func (op *operation) beginRecording() {
	_ = op.readUserFiles(op.ctx) // A bad file leaves the last good setting.
	if !op.sb.record.ThrowAway && op.recordLevel() != config.RecordOff {
		op.recordings.Begin(op.sb.name)
	}
}

// endIdleRecording deletes a recording once no snapshot is left to replay it from.
func (op *operation) endIdleRecording() {
	if left, err := op.Snapshots(op.sb.name); err == nil && len(left) == 0 {
		op.Events.Report(op.sb.name, op.recordings.Forget(op.sb.name))
	}
}

func (m *Manager) note(sandbox string, e record.Entry) {
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	m.Events.Report(sandbox, m.recordings.Add(sandbox, e))
}

func (op *operation) noteSnapshot(snapshot store.Snapshot) {
	e := record.Entry{Kind: record.Snapshot, Time: snapshot.Time, Label: snapshot.Label}
	for _, p := range snapshot.Panes {
		e.Panes = append(e.Panes, p.ID)
	}
	op.note(op.sb.name, e)
}

func (op *operation) noteRestore(label string) {
	op.note(op.sb.name, record.Entry{Kind: record.Restore, Label: label})
}

func (m *Manager) notePane(sandbox string, id layout.PaneID, command []string, agent *store.AgentRun) {
	e := record.Entry{Kind: record.Open, Pane: int(id), Command: command}
	if e.Agent = agent != nil; e.Agent {
		e.Prompt = agent.Prompt
	}
	m.note(sandbox, e)
}

// ExecRecorded is Exec for a command of the user's own, which a replay runs again.
func (m *Manager) ExecRecorded(ctx context.Context, name string, command []string, stdio Stdio) (int, error) {
	return m.recorded(ctx, name, record.Entry{Kind: record.Command, Command: command}, stdio, func(stdio Stdio) (int, error) {
		return m.Exec(ctx, name, command, stdio)
	})
}

// ConverseRecorded is Converse for a prompt of the user's own.
func (m *Manager) ConverseRecorded(ctx context.Context, name, prompt string, goOn bool, stdio Stdio) (int, error) {
	return m.recorded(ctx, name, record.Entry{Kind: record.Prompt, Prompt: prompt, Continue: goOn}, stdio, func(stdio Stdio) (int, error) {
		return m.Converse(ctx, name, prompt, goOn, stdio)
	})
}

func (m *Manager) recorded(ctx context.Context, name string, e record.Entry, stdio Stdio, run func(Stdio) (int, error)) (int, error) {
	if !m.recordings.Active(name) {
		return run(stdio)
	}
	if _, _, err := m.connected(ctx, name); err != nil {
		return 0, err
	}
	var stdin, stdout, stderr record.Text
	e.Time = time.Now()
	status, err := run(Stdio{io.TeeReader(stdio.In, &stdin), io.MultiWriter(&stdout, stdio.Out), io.MultiWriter(&stderr, stdio.Err)})
	if err != nil && ctx.Err() == nil && !errors.Is(err, link.ErrDown) && stdout.String()+stderr.String() == "" {
		return status, err // It never ran.
	}
	e.Stdout, e.Stderr, e.Status, e.Took, e.Interrupted = stdout.String(), stderr.String(), status, time.Since(e.Time), err != nil
	switch input, whole := stdin.Bytes(); {
	case len(input) > 0 && m.recordLevel() != config.RecordAll:
		e.Withheld = "its stdin could be a password"
	case !whole:
		e.Withheld = "its stdin was too long"
	default:
		e.Input = input
	}
	m.note(name, e)
	return status, err
}

// noteKeys comes before the keys are sent, while the screen still shows what Enter may clear.
func (m *Manager) noteKeys(p *pane, input []byte) {
	if p.sandbox == nil || !m.recordings.Active(p.sandbox.name) {
		return
	}
	p.mu.Lock()
	lines := p.typist.Type(input)
	_, top, _ := p.screen.Lines()
	p.mu.Unlock()
	if len(lines) == 0 {
		return
	}
	typed, all := time.Now(), m.recordLevel() == config.RecordAll
	// A script sends a line and its Enter at once, so the echo is yet to come.
	seen := p.textFrom(top)
	m.edit(func() {
		m.unechoed++
		patient := m.unechoed <= maxUnechoed
		m.spawn(func() {
			defer m.edit(func() { m.unechoed-- })
			for _, line := range lines {
				e := record.Entry{Kind: record.Keys, Time: typed, Pane: int(p.id)}
				switch {
				case line.TooLong:
					e.Withheld = "a line was too long"
				case all, line.ShownIn(seen), patient && m.awaitEcho(p, line, top, typed.Add(echoWait)):
					e.Input = line.Keys
				default:
					e.Withheld = "a line was not shown as it was typed, as a password is not"
				}
				m.note(p.sandbox.name, e)
			}
		})
	})
}

// textFrom returns a few screens of text, from a line on.
func (p *pane) textFrom(line int) string {
	const most = 500
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.screen.Text(term.Pos{Line: line}, term.Pos{Line: line + most, Col: math.MaxInt32})
}

func (m *Manager) awaitEcho(p *pane, line record.Line, top int, deadline time.Time) bool {
	for !line.ShownIn(p.textFrom(top)) {
		if m.ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
		time.Sleep(echoPoll)
	}
	return true
}

// Recording returns what led from one of a sandbox's snapshots to its present.
func (m *Manager) Recording(ctx context.Context, name, label string) (record.Tape, error) {
	if err := m.operate(ctx, name, func(op *operation) error {
		_, err := op.past(label)
		return err
	}); err != nil {
		return nil, err
	}
	// A line that was just typed may still wait for its echo.
	waiting, cancel := context.WithTimeout(ctx, 2*echoWait)
	defer cancel()
	_ = m.Events.Await(waiting, func() (bool, error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.unechoed == 0, nil
	})
	return m.recordings.Since(name, label)
}

// ForgetRecording deletes a sandbox's recording. Its next snapshot begins another.
func (m *Manager) ForgetRecording(name string) error {
	if _, err := m.sandbox(name); err != nil {
		return err
	}
	return m.recordings.Forget(name)
}

// Workspace lists a running sandbox's files, but for those that are ignored or excluded.
func (m *Manager) Workspace(ctx context.Context, name string) (*files.Remote, error) {
	sb, conn, err := m.connected(ctx, name)
	if err != nil {
		return nil, err
	}
	remote := files.NewRemote(conn.link.Files)
	return remote, remote.Scan(ctx, true, m.settings(sb).Workspace.Exclude)
}

// OpenPaneAgain opens a pane as a recording has it, and returns once its program runs.
func (m *Manager) OpenPaneAgain(ctx context.Context, name string, e record.Entry) (layout.PaneID, error) {
	var agent *store.AgentRun
	if e.Agent {
		agent = &store.AgentRun{Prompt: e.Prompt}
	}
	id, err := m.addPane(name, e.Command, agent, layout.Place{})
	if err != nil {
		return 0, err
	}
	return id, m.settle(ctx, id)
}
