package sandbox

import (
	"context"
	"fmt"
	"strings"

	"cohort/session/events"
	"cohort/vm"
	"cohort/vm/problem"
)

// A reason is what is worth telling the user again if it changes.
type reason struct{ overDisk, hostFull, stuck bool }

// cause says in a line why the sandbox is paused. It is empty if that is not so.
func cause(state vm.Shortage) string {
	var causes []string
	if state.OverDisk {
		const mib = 1 << 20
		text := fmt.Sprintf("its files take %d MiB, and its disk is %d MiB", (state.Used+mib-1)/mib, state.Limit/mib)
		if state.Deleted >= mib {
			text += fmt.Sprintf("; deleted files that are still open take %d MiB of that", state.Deleted/mib)
		}
		causes = append(causes, text)
	}
	if state.HostFull {
		causes = append(causes, "the host's disk is nearly full")
	}
	return strings.Join(causes, ", and ")
}

func (s *shortage) pausedBy() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cause(s.state)
}

// explain says why the sandbox is paused, and what helps. The caller holds s.mu.
func (s *shortage) explain() error {
	name := s.sandbox.Name
	var hints []string
	if s.state.OverDisk {
		hints = append(hints, "It goes on once you raise `disk` under [sandbox] in cohort.toml and accept that, or delete files in it and end the programs that have them open")
	}
	if s.state.HostFull {
		hints = append(hints, fmt.Sprintf("It goes on once %d MiB of space are free there. `cohort snapshots NAME --rm LABEL` and `cohort image prune` make room", s.state.Wanted>>20))
	}
	if s.state.MayAdmit && s.stuck() {
		hints = append(hints, fmt.Sprintf("The writing did not stop, so nothing in it runs now. `cohort resume %s` lets you in, and `cohort stop %[1]s` ends its programs", name))
	} else if s.state.MayAdmit {
		hints = append(hints, fmt.Sprintf("Meanwhile a new pane, `cohort exec %s`, diff, apply and cp work", name))
	}
	return problem.New("%s is paused: %s", name, cause(s.state)).Hint("%s", strings.Join(hints, "\n"))
}

// tell keeps a notice up while the sandbox is paused, and warns the commands that wait on it.
func (s *shortage) tell() {
	now := reason{s.state.OverDisk, s.state.HostFull, s.stuck()}
	if now == s.told {
		return
	}
	hub := s.sandbox.all.Events
	hub.Dismiss(s.notice)
	if s.told = now; s.state.Paused() {
		text := problem.Text(s.explain())
		s.notice = hub.Notify(events.Notice{Sandbox: s.sandbox.Name, Text: text, Problem: true})
		for _, report := range s.callers {
			report(vm.Step{Text: text, Warning: true})
		}
	}
}

// TellOfPauses warns the caller of ctx if the sandbox is paused, now or before ctx ends.
func (sb *Sandbox) TellOfPauses(ctx context.Context) {
	if sb.Record().ThrowAway && !sb.Backend().SavesMemory {
		return // Its command fails instead.
	}
	s, key := sb.shortage, ctx.Done()
	s.mu.Lock()
	defer s.mu.Unlock()
	if key == nil || s.callers[key] != nil {
		return
	}
	s.callers[key] = vm.ProgressOf(ctx)
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.callers, key)
	})
	if s.state.Paused() && !s.stuck() { // Else its error says so.
		s.callers[key](vm.Step{Text: problem.Text(s.explain()), Warning: true})
	}
}
