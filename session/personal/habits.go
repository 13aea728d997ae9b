package personal

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"maps"
	"path"
	"slices"
	"strings"

	"cohort/vm/pipe"
)

const zshrcName = ".zshrc"

var (
	//go:embed habits.sh
	habitsScript string
	// zshrc keeps zsh from greeting the user with its wizard.
	//
	//go:embed zshrc
	zshrc string
)

// Support is what a guest has for some Habits.
type Support struct {
	// Variables give its programs those that it has.
	Variables map[string]string
	// LacksShell means that the shell is not installed. LacksFiles means that Supply would help.
	LacksShell, LacksFiles bool
}

// IsZero reports whether the Habits ask nothing of a guest.
func (h Habits) IsZero() bool { return h.Shell+h.Zone+h.ZoneRule == "" && len(h.Locales) == 0 }

func (h Habits) command(step string) []string {
	locales := slices.Compact(slices.Sorted(maps.Values(h.Locales)))
	return append([]string{"sh", "-c", habitsScript, "cohort", step, h.Shell, h.Zone}, locales...)
}

// Probe asks a guest what it has, and makes the shell ready for its first start.
// A guest that cannot say has nothing. Only the host's own names become variables, and the shell's path.
func (h Habits) Probe(ctx context.Context, guest Guest) (Support, error) {
	answer := pipe.Head{Keep: 4 << 10}
	if _, _, err := guest(ctx, h.command("probe"), strings.NewReader(zshrc), &answer); err != nil {
		return Support{}, err
	}
	facts := strings.Split(answer.String(), "\n")
	says := func(fact string) bool { return slices.Contains(facts, fact) }
	s := Support{Variables: map[string]string{}, LacksShell: h.Shell != "", LacksFiles: says("can compile")}
	for _, fact := range facts {
		if shell, ok := strings.CutPrefix(fact, "shell "); ok && path.IsAbs(shell) && path.Base(shell) == h.Shell && CanCarry(shell[1:]) {
			s.Variables["SHELL"], s.LacksShell = shell, false
		}
	}
	if zone := cmp.Or(h.ZoneRule, h.Zone); zone != "" && !says("own zone") {
		if s.Variables["TZ"] = zone; says("zone") {
			s.Variables["TZ"] = h.Zone
		} else if h.ZoneData != nil {
			s.LacksFiles = true
		}
	}
	for name, locale := range h.Locales {
		if says("locale " + locale) {
			s.Variables[name] = locale
		}
	}
	return s, nil
}

// Supply gives a guest the zone's file, and has it compile the locales. root runs
// commands as root. The next Probe shows what has worked.
func (h Habits) Supply(ctx context.Context, root Guest) error {
	_, _, err := root(ctx, h.command("supply"), bytes.NewReader(h.ZoneData), nil)
	return err
}
