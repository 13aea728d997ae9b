package agent

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"cohort/vm/problem"
)

// An agent that is a script can bring a Node of its own, by naming npm's build of
// it among its dependencies. That Node is on nobody's PATH, so the project keeps
// the version that it has chosen, and the agent does not depend on that choice.
const (
	nodePackagePrefix = "node-linux-"
	nodeFolder        = ".node"
	nodeLauncher      = nodeFolder + "/run"
	// leastNode is the line that an agent gets unless it asks for a later one.
	leastNode = 24
)

// nodeFiles are all that is kept of Node's package, which is half headers.
var nodeFiles = []string{"bin/node", "LICENSE"}

// resolveNode finds the latest release of the oldest long-term line that the agent accepts.
func (r Registry) resolveNode(ctx context.Context, name string, p *Profile, agent manifest) (Part, error) {
	listed, err := r.index(ctx, name)
	if err != nil {
		return Part{}, err
	}
	accepted, _ := semver.NewConstraint(agent.Engines.Node) // As for npm, a range that is missing or makes no sense rules nothing out.
	var best *semver.Version
	for text := range listed.Versions {
		v, err := semver.StrictNewVersion(text)
		if err != nil || v.Prerelease() != "" || v.Major() < leastNode || v.Major()%2 == 1 || accepted != nil && !accepted.Check(v) {
			continue
		}
		if best == nil || v.Major() < best.Major() || v.Major() == best.Major() && v.GreaterThan(best) {
			best = v
		}
	}
	if best == nil {
		return Part{}, problem.New("the registry has no Node from %d on that %s %s accepts (%.60q)", leastNode, p.Title, agent.Version, agent.Engines.Node).
			Hint("`cohort agent update %s --to VERSION` takes another version", p.name)
	}
	node, err := listed.manifest(name, best.Original())
	return Part{name, node.Version, node.Dist.Integrity, nodeFolder}, err
}

func (r Release) hasNode() bool {
	return slices.ContainsFunc(r.Parts, func(part Part) bool { return part.Folder == nodeFolder })
}

// writeNodeLauncher writes the script that runs program, wherever the release is mounted or copied.
func writeNodeLauncher(dir, program string) error {
	const script = `#!/bin/sh
here=$(dirname "$(readlink -f "$0")")
exec "$here/bin/node" "${here%%/*}"/'%s' "$@"
`
	text := fmt.Sprintf(script, strings.ReplaceAll(program, "'", `'\''`))
	return writeFile(filepath.Join(dir, nodeLauncher), strings.NewReader(text), true)
}
