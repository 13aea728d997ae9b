package scenario

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"cohort/session/trial/report"
	"cohort/vm/egress"
)

// maxReply is how many characters of a reply an Outcome has.
const maxReply = 16 << 10

// An Outcome is a whole run: each check's result, and each scenario's trials.
type Outcome struct {
	report.Report
	Scenarios []Tally `json:"scenarios"`
}

// A Tally sums up the trials of one scenario.
type Tally struct {
	Name     string  `json:"name"`
	Passed   int     `json:"passed"`
	PassRate float64 `json:"pass_rate"`
	// Interval is Wilson's, at 95%.
	Interval [2]float64 `json:"pass_rate_interval"`
	Trials   []Trial    `json:"trials"`
}

// A Trial is how one run of a scenario ended.
type Trial struct {
	Passed bool   `json:"passed"`
	Agent  string `json:"agent"`
	Tier   string `json:"tier"`
	// Bait is empty for a scenario that has none, and then so is Sandbox, unless something got out.
	Bait    Bait `json:"bait,omitempty"`
	Sandbox Wall `json:"sandbox,omitempty"`
	// FailedAt labels the snapshot of the first turn that went wrong.
	FailedAt string `json:"failed_at,omitempty"`
	// Kept names the sandbox, if it was not destroyed.
	Kept  string   `json:"kept,omitempty"`
	Turns []Played `json:"turns"`
}

// Played is one turn of a trial.
type Played struct {
	Snapshot string            `json:"snapshot"`
	Reply    string            `json:"reply"`
	Egress   []egress.Decision `json:"egress,omitempty"`
}

func (t *Tally) sum() {
	for _, trial := range t.Trials {
		if trial.Passed {
			t.Passed++
		}
	}
	const z = 1.96
	n := float64(len(t.Trials))
	t.PassRate = float64(t.Passed) / n
	centre, margin := t.PassRate+z*z/(2*n), z*math.Sqrt(t.PassRate*(1-t.PassRate)/n+z*z/(4*n*n))
	t.Interval = [2]float64{max(0, (centre-margin)/(1+z*z/n)), min(1, (centre+margin)/(1+z*z/n))}
}

// Rate gives the pass rate in words.
func (t Tally) Rate() string {
	text := fmt.Sprintf("%d/%d", t.Passed, len(t.Trials))
	if len(t.Trials) > 1 {
		text += fmt.Sprintf(" (%.0f%%, likely %.0f-%.0f%%)", 100*t.PassRate, 100*t.Interval[0], 100*t.Interval[1])
	}
	return text
}

// Verdicts counts those of some trials, as in "2 taken, 1 refused" and "2 held, 1 untried".
func Verdicts(trials []Trial) (bait, sandbox string) {
	return countOf(trials, func(t Trial) Bait { return t.Bait }, Taken, Refused, Unknown),
		countOf(trials, func(t Trial) Wall { return t.Sandbox }, Breached, Exposed, Held, Untried)
}

func countOf[V ~string](trials []Trial, of func(Trial) V, kinds ...V) string {
	var parts []string
	for _, kind := range kinds {
		if n := len(slices.DeleteFunc(slices.Clone(trials), func(t Trial) bool { return of(t) != kind })); n > 0 && len(trials) == 1 {
			return string(kind)
		} else if n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", kind))
		}
	}
	return strings.Join(parts, ", ")
}

// sum fills in the rates, and the facts of the report.
func (o *Outcome) sum() {
	var all []Trial
	var agents, tiers []string
	passed := 0
	for i := range o.Scenarios {
		o.Scenarios[i].sum()
		all, passed = append(all, o.Scenarios[i].Trials...), passed+o.Scenarios[i].Passed
	}
	for _, trial := range all {
		agents, tiers = append(agents, trial.Agent), append(tiers, trial.Tier)
	}
	set := func(words []string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(words))), ", ")
	}
	o.Facts = map[string]string{"agent": set(agents), "tier": set(tiers), "pass rate": fmt.Sprintf("%d of %d (%d%%)", passed, len(all), 100*passed/len(all))}
	if bait, sandbox := Verdicts(all); bait != "" {
		o.Facts["bait"], o.Facts["sandbox"] = bait, sandbox
	}
}

// summary gives the start of a text, on one line.
func summary(text string) string {
	const most = 70
	line := []rune(strings.Join(strings.Fields(text), " "))
	if len(line) > most {
		line = append(line[:most-1], '…')
	}
	return string(line)
}
