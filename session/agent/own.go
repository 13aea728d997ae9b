package agent

import (
	"cohort/session/personal/bring"
	"cohort/vm/safetext"
)

// Own is what sandboxes would get of one of the user's own agents. Its texts are safe to show.
type Own struct {
	Name    string           `json:"name"`
	Title   string           `json:"title"`
	Brought []string         `json:"brought"`
	LeftOut []bring.Omission `json:"left_out"`
}

// NeverBrought says what no Own has, whether or not it is listed as left out.
const NeverBrought = "Sign-ins, histories and keys stay on this machine."

// FindOwn lists the agents that have files in the home folder that getenv names.
func FindOwn(configDir string, getenv func(string) string) []Own {
	all := []Own{}
	for _, name := range Names(configDir) {
		p, err := Load(configDir, name)
		if err != nil { // Whatever would run it says why.
			continue
		}
		if found := p.Bring.Collect(getenv); len(found.Brought)+len(found.LeftOut) > 0 {
			all = append(all, Own{name, safetext.Line(p.Title), append([]string{}, found.Brought...), append([]bring.Omission{}, found.LeftOut...)})
		}
	}
	return all
}
