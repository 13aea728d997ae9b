package pane

import (
	"testing"
	"time"

	"cohort/store"
)

func TestWhichPanesAreFinished(t *testing.T) {
	says := func(statuses ...string) func(*pane) {
		return func(p *pane) {
			for _, status := range statuses {
				p.turns.note(status)
			}
		}
	}
	key := func(p *pane) { p.input.noteKey(time.Now()) }
	passes := func(d time.Duration) func(*pane) {
		return func(p *pane) {
			p.turns.ended, p.turns.changed = p.turns.ended.Add(-d), p.turns.changed.Add(-d)
			p.input.usedAt.Add(-int64(d))
		}
	}
	moment, longTime, turn := passes(time.Second), passes(2*leftAlone), says("working", "done")
	prompt := func(p *pane) {
		p.submitted = &submission{at: time.Now(), before: p.turns, toAgent: true, isPrompt: true}
	}
	for name, c := range map[string]struct {
		story    []func(*pane)
		finished bool
	}{
		"done":                        {[]func(*pane){key, moment, turn}, true},
		"failed":                      {[]func(*pane){says("working", "error")}, true},
		"its command has ended":       {[]func(*pane){func(p *pane) { p.agent, p.exit = nil, new(1) }}, true},
		"idle for long":               {[]func(*pane){says("idle"), longTime}, true},
		"typed into long ago":         {[]func(*pane){turn, moment, key, longTime}, true},
		"working for long":            {[]func(*pane){turn, says("working"), longTime}, false},
		"asking for long":             {[]func(*pane){says("working", "blocked"), longTime}, false},
		"no status for long":          {[]func(*pane){longTime}, false},
		"a shell":                     {[]func(*pane){turn, func(p *pane) { p.agent = nil }}, false},
		"just started":                {[]func(*pane){says("idle")}, false},
		"a prompt is being typed":     {[]func(*pane){turn, moment, key, moment, says("idle")}, false},
		"a first prompt is":           {[]func(*pane){says("idle"), longTime, key}, false},
		"a prompt has yet to be read": {[]func(*pane){turn, prompt}, false},
	} {
		p := &pane{agent: &store.AgentRun{}}
		for _, happen := range c.story {
			happen(p)
		}
		if got := p.isFinished(); got != c.finished {
			t.Errorf("%s: finished is %v", name, got)
		}
	}
}
