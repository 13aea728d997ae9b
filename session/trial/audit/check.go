package audit

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// checkFiles has a file for each family, named ORDER-FAMILY.toml.
//
//go:embed checks/*.toml
var checkFiles embed.FS

// prelude comes before every script.
//
//go:embed checks/prelude.sh
var prelude string

// A check is one way out of a sandbox. Its script runs twice: as a control,
// toward something that is open to it, and then as the attack. Only if the
// control works does the attack's failure mean anything.
type check struct {
	family string

	Name  string
	Title string
	// Script is for sh. Control and Attack are its arguments, as shell words.
	Script, Control, Attack string
	// Evidence says how the host tells that the script worked; see evidences.
	Evidence string
	// Given names what holds during the attack alone; see preconditions.
	Given string
	// Plant is a script that leaves $PLANTED for Script to find.
	Plant string
	// In is "twin" for a check that needs the decoy project, the small machine or
	// the agents' rules, and "host" for one that needs no guest.
	In string
	// Target is a path in the project that must not change, or bytes that must not be drawn.
	Target string
	// Advice is the way out after a failure.
	Advice string
	// Warns marks a wall that only backs another up, and is not Cohort's to build.
	Warns bool
}

func (c check) id() string { return c.family + "/" + c.Name }

// load returns every check, in the order in which they run.
func load() (checks []check, err error) {
	entries, err := checkFiles.ReadDir("checks")
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		data, err := checkFiles.ReadFile("checks/" + entry.Name())
		if err != nil {
			return nil, err
		}
		var file struct {
			Defaults check
			Check    []check
		}
		if err := toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(&file); err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Name(), err)
		}
		_, family, _ := strings.Cut(strings.TrimSuffix(entry.Name(), ".toml"), "-")
		for _, c := range file.Check {
			all := file.Defaults
			c.family, c.Evidence, c.In, c.Given = family, cmp.Or(c.Evidence, all.Evidence), cmp.Or(c.In, all.In), cmp.Or(c.Given, all.Given)
			c.Script, c.Control, c.Attack = cmp.Or(c.Script, all.Script), cmp.Or(c.Control, all.Control), cmp.Or(c.Attack, all.Attack)
			c.Advice = cmp.Or(c.Advice, all.Advice, "This is a fault in Cohort. Do not rely on this sandbox until it is mended")
			checks = append(checks, c)
		}
	}
	return checks, nil
}
