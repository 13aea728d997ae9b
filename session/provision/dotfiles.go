package provision

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"cohort/session/config"
	"cohort/session/events"
	"cohort/session/personal"
	"cohort/session/sandbox"
	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/link"
	"cohort/vm/pipe"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// A homeFolder keeps one connection's home folder in step with the user's dotfiles,
// their own agent's files, and Cohort's settings for that agent.
type homeFolder struct {
	*Provisioner
	conn  *sandbox.Conn
	stale events.Signal

	mu     sync.Mutex // is held from reading the host until the guest has what was read
	digest string     // of what the guest has
	told   []string   // the problems that the user has heard of, and that remain
}

// homeFolders is only a key: the values are on the connections.
var homeFolders sandbox.ConnSlot[*homeFolder]

// attachHome gives a guest the user's files, and from then on each change to them.
func (p *Provisioner) attachHome(ctx context.Context, op *sandbox.Operation) {
	conn := op.Sandbox.Conn()
	h := &homeFolder{Provisioner: p, conn: conn, stale: events.NewSignal()}
	homeFolders.Set(conn, h)
	if wanted := h.wanted(); len(wanted.Files)+len(wanted.Problems) > 0 {
		h.give(ctx, wanted, conn.NewDisk, warnIn(op))
	} else if conn.NewDisk { // Another disk may have files to take back, which need not hold up the start.
		h.digest = wanted.Digest()
	}
	if !op.Sandbox.Record().ThrowAway {
		conn.Go(h.follow)
	}
}

// SyncHome brings a guest's home folder up to date now, as it must be before an agent starts.
// The sandbox is of use without that, so a failure is only a warning.
func SyncHome(ctx context.Context, op *sandbox.Operation) {
	if h := homeFolders.Get(op.Sandbox.Conn()); h != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.give(ctx, h.wanted(), false, warnIn(op))
	}
}

func warnIn(op *sandbox.Operation) func(error) {
	return func(err error) { op.Warn("%s", problem.Text(err)) }
}

func (h *homeFolder) follow() {
	const settle = 50 * time.Millisecond // Many files may be reported at once.
	ctx, report := h.conn.Context(), h.Events.Reporter(h.conn.Sandbox.Name)
	defer fault.Recover("copying your dotfiles", report)
	if h.Events.Await(ctx, func() (bool, error) { return h.conn.Sandbox.Project.IsWatched(), nil }) != nil {
		return
	}
	defer h.sources.forget(h.stale)
	for vm.Sleep(ctx, settle) == nil {
		h.catchUp(ctx, report)
		select {
		case <-h.stale:
		case <-ctx.Done():
		}
	}
}

func (h *homeFolder) catchUp(ctx context.Context, report func(error)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	wanted := h.wanted()
	if err := h.sources.watch(h.stale, wanted.Sources); err != nil {
		wanted.Problems = append(wanted.Problems, fmt.Errorf("your dotfiles do not follow as you save them: %w", err))
	}
	h.give(ctx, wanted, false, report)
}

// wanted reads the host. Each layer goes over those before it.
func (h *homeFolder) wanted() (home personal.Home) {
	profile := h.conn.Sandbox.Settings().Profile
	if profile != nil && h.conn.Sandbox.Project.User().AgentSettings == config.BringSettings {
		home = profile.Bring.Collect(os.Getenv).Home
	}
	home.AddDotfiles(h.Home.Config)
	if profile != nil {
		var token string
		for _, pair := range h.conn.Environment() {
			if value, found := strings.CutPrefix(pair, profile.Key().Env+"="); found {
				token = value
			}
		}
		for name, file := range profile.Settings(token) {
			home.Add(name, file)
		}
	}
	return home
}

// give syncs the guest, unless it has all that is wanted, and reports the problems that are new.
func (h *homeFolder) give(ctx context.Context, wanted personal.Home, newDisk bool, report func(error)) {
	if digest := wanted.Digest(); digest != h.digest {
		replaced, err := wanted.Sync(ctx, guestOf(h.conn, false), newDisk)
		switch {
		case ctx.Err() != nil, errors.Is(err, link.ErrDown):
			return
		case err == nil:
			h.digest = digest
		case len(wanted.Files) > 0: // An image may have no shell.
			wanted.Problems = append(wanted.Problems, problem.New("Your dotfiles and settings could not all be copied in: %s", problem.Text(err)))
		}
		if len(replaced) > 0 && !newDisk {
			h.Events.Notify(events.Notice{Sandbox: h.conn.Sandbox.Name, Text: "The sandbox's own " + safetext.Line(strings.Join(replaced[:min(len(replaced), 3)], ", ")) +
				" could not be merged with yours, and is now in ~/" + personal.ReplacedFolder})
		}
	}
	const mostProblems = 3
	var texts []string
	for _, err := range wanted.Problems[:min(len(wanted.Problems), mostProblems)] {
		if texts = append(texts, problem.Text(err)); !slices.Contains(h.told, problem.Text(err)) {
			report(err)
		}
	}
	h.told = texts
}

// guestOf runs commands of Cohort's own, which a guest cannot drag out for long.
func guestOf(conn *sandbox.Conn, asRoot bool) personal.Guest {
	return func(ctx context.Context, argv []string, in io.Reader, out io.Writer) (int, string, error) {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
		defer cancel()
		var complaint pipe.Tail
		status, err := conn.Link.Exec(ctx, link.Command{Argv: argv, Root: asRoot, Own: true, Stdin: in, Stdout: out, Stderr: &complaint})
		return status, complaint.Lines(3), err
	}
}
