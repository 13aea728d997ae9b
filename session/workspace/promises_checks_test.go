package workspace

import (
	"bytes"
	"context"
	"maps"
	"os/exec"
	"slices"
	"strings"

	"cohort/session/workspace/ledger"
	"cohort/vm/hostfs"
)

// sync keeps its warnings for the log of a failure.
func (g *game) sync() {
	if synced := g.couple.sync(); len(synced.Warnings)+len(synced.Conflicts) > 0 {
		g.note("  %q %q", synced.Warnings, synced.Conflicts)
	}
}

func noWork(context.Context) error { return nil }

// allHistory prints every blob on a ref or in a stash, in each repository under the folder.
const allHistory = `for dir in . lib nest; do [ ! -e $dir/.git ] || (cd $dir
	git rev-list --objects --no-object-names --all $(git rev-list -g refs/stash -- 2>/dev/null) | git cat-file --batch); done`

// headFiles prints the files of the commit that the user is on.
const headFiles = `git grep -h '' HEAD || :; git -C lib grep -h '' HEAD || :`

// keepingWork runs something that nobody was asked about. It must take no uncommitted work
// from the user, and none from the agent that the user has not taken away on the host.
func (g *game) keepingWork(what string, run func()) {
	if what != "" {
		g.note("%s", what)
	}
	host, guest := marksOf(filesIn(g.host)), marksOf(filesIn(g.guest))
	run()
	hostNow, guestNow := marksOf(filesIn(g.host)), marksOf(filesIn(g.guest))
	for mark := range host {
		if mark[0] == 'u' && !hostNow[mark] && !marksIn(g.user(headFiles))[mark] {
			g.t.Fatalf("the user's uncommitted %s is gone", mark)
		}
	}
	for mark := range guest {
		if mark[0] == 'a' && !guestNow[mark] && !g.users.removed[mark] {
			g.t.Fatalf("the agent's %s has vanished from its sandbox", mark)
		}
	}
}

// checkChanges holds the diff against what both sides did.
func (g *game) checkChanges() {
	changes := g.changes()
	host, guest := filesIn(g.host), filesIn(g.guest)
	shown := set{}
	for _, c := range changes {
		if !g.agents.touched[c.Path] {
			g.t.Fatalf("the diff has %s, which the agent never touched", c.Path)
		}
		overlap := false
		for i := range slots {
			overlap = overlap || g.agents.touched[c.Path+itoa(i)] && g.users.touched[c.Path+itoa(i)]
		}
		// While the sandbox's git cannot follow, an edit of a line that was committed since is taken for an overlap.
		if c.Conflict && !overlap && !g.sides.ledger.Unsent {
			g.t.Fatalf("%s conflicts, although no edits overlap", c.Path)
		}
		for kind, line := range c.Lines() {
			if mark := line[1:]; kind == AddedLine {
				shown[mark] = true
			} else if kind == DeletedLine && !c.Conflict && markLine.MatchString(mark) && mark[0] == 'u' {
				g.checkRemoval(c, mark)
			}
		}
	}
	onHost := marksOf(host)
	for mark := range marksOf(guest) {
		if mark[0] == 'a' && !onHost[mark] && !shown[mark] && !g.users.removed[mark] {
			g.t.Fatalf("the diff lacks the agent's %s", mark)
		}
	}
}

// checkRemoval is for a change that takes a line of the user's away.
func (g *game) checkRemoval(c Change, mark string) {
	switch committed := marksIn(g.user(`git grep -h '' ` + g.sides.ledger.Head.Commit + ` || :; git -C lib grep -h '' HEAD || :`))[mark]; {
	case !g.agents.removed[mark]:
		g.t.Fatalf("the diff removes the user's %s, which the agent never did", mark)
	case committed && !g.agents.overwritten[mark] && !hostfs.Within("lib", c.Path) && !g.agents.edited[c.Path+"4"]:
		g.t.Fatalf("the diff takes back the user's committed %s", mark)
	case !committed && !c.Discards:
		g.t.Fatalf("the diff does not say that it discards the user's %s", mark)
	}
}

// applySome checks that an apply writes what the diff showed, and that it can be undone.
func (g *game) applySome() {
	changes := slices.DeleteFunc(g.changes(), func(c Change) bool { return c.Refused != "" || g.random.IntN(4) == 0 })
	how := pick(g, Unresolved, Unresolved, Mine, Theirs)
	g.note("apply %q %s", pathsOf(changes), how)
	before, guest := filesIn(g.host), filesIn(g.guest)
	var patch bytes.Buffer
	for _, c := range changes {
		if !c.Conflict || how == Theirs {
			patch.Write(c.Patch)
		}
	}
	expected := g.t.TempDir()
	g.user("tar -c --exclude=.git . | tar -xC " + expected)
	gitApply := exec.Command("git", "apply", "--allow-empty")
	gitApply.Dir, gitApply.Stdin = expected, &patch
	if out, err := gitApply.CombinedOutput(); err != nil {
		g.t.Fatalf("%v: %s", err, out)
	}
	applied, err := g.Apply(g.t.Context(), IDs(changes), how)
	must(g.t, err)
	want, got := filesIn(expected), filesIn(g.host)
	delete(got, "lib/.git")
	for _, c := range changes {
		if c.Conflict && how == Mine {
			for mark := range marksIn(before[c.Path]) {
				if mark[0] == 'u' && !marksIn(got[c.Path])[mark] && !g.agents.removed[mark] {
					g.t.Fatalf("taking the user's side lost %s", mark)
				}
			}
			delete(want, c.Path)
			delete(got, c.Path)
			maps.Copy(g.users.removed, marksIn(guest[c.Path]))
		}
		if c.Conflict && how == Theirs {
			maps.Copy(g.agents.removed, marksIn(before[c.Path]))
		}
	}
	if !maps.Equal(got, want) {
		g.t.Fatalf("the apply wrote\n%q\nand the diff showed\n%q", got, want)
	}
	if applied.Files > 0 && g.random.IntN(3) == 0 {
		g.note("undo the apply")
		_, err := g.UndoApply(g.t.Context(), nil)
		must(g.t, err)
		g.want(g.host, before)
		g.want(g.guest, guest)
	}
}

// branch checks that a branch has the sandbox's work and nothing else.
func (g *game) branch() {
	g.note("apply --branch")
	known := marksIn(g.user(`git rev-list --objects --no-object-names --all --reflog | git cat-file --batch`))
	host, guest := filesIn(g.host), filesIn(g.guest)
	branch, err := g.ApplyBranch(g.t.Context(), nil)
	g.want(g.host, host)
	g.want(g.guest, guest)
	if err != nil {
		wantError(g.t, err, "lines that you have edited too")
		return
	}
	var tip set
	if branch.Name != "" {
		tip = marksIn(g.user("git grep -h '' " + branch.Name + " || :"))
		g.checkNothingElse(branch, tip, known)
	}
	for name, text := range guest {
		if slices.ContainsFunc(slices.Concat(branch.Left, branch.Refused), func(s Skipped) bool { return s.Path == name }) || hostfs.Within("lib", name) {
			continue
		}
		for mark := range marksIn(text) {
			if mark[0] == 'a' && !tip[mark] && !marksOf(host)[mark] && !g.users.removed[mark] {
				g.t.Fatalf("the branch lacks the agent's %s, and does not say so", mark)
			}
		}
	}
}

// checkNothingElse takes the marks of the branch's last commit, and those that the repository had before.
func (g *game) checkNothingElse(branch Branch, tip, known set) {
	guest := filesIn(g.guest)
	ever := marksIn(g.user("git rev-list --objects --no-object-names " + branch.Name + " | git cat-file --batch"))
	for mark := range ever {
		// The agent can bring back a draft that the user has since removed, by hand or with an apply.
		removed := g.users.removed[mark] || g.agents.removed[mark] && !marksOf(filesIn(g.host))[mark]
		if mark[0] == 'u' && !known[mark] && (!removed || !marksOf(guest)[mark]) {
			g.t.Fatalf("the branch has the user's uncommitted %s", mark)
		}
	}
	base := strings.TrimSpace(g.user("git merge-base " + g.sides.ledger.Head.Commit + " " + branch.Name))
	for line := range strings.Lines(g.user("git grep '^u[0-9]' " + base + " || :")) {
		parts := strings.Split(strings.TrimSpace(line), ":")
		name, mark := parts[1], parts[2]
		// The agent may have rewritten the user's draft of that line, or made a file where the user had deleted one.
		rewritten := g.users.removed[mark] && (g.agents.edited[name+"4"] || guest[g.users.deletedWith[mark]] != "")
		if !tip[mark] && !g.agents.removed[mark] && !rewritten {
			g.t.Fatalf("the branch takes back the user's committed %s", mark)
		}
	}
	for name := range strings.FieldsSeq(g.user("git diff --name-only --ignore-submodules " + base + " " + branch.Name)) {
		if !g.agents.touched[name] {
			g.t.Fatalf("the branch changes %s, which the agent never touched", name)
		}
	}
}

// checkLeftovers holds what rm and finish go by against all that the sandbox has.
func (g *game) checkLeftovers() {
	g.note("look for leftovers")
	left, err := g.Leftovers(g.t.Context())
	if must(g.t, err); len(left.Work) > 0 {
		return
	}
	onHost := marksIn(append(slices.Collect(maps.Values(filesIn(g.host))), g.user(allHistory))...)
	for mark := range marksIn(append(slices.Collect(maps.Values(filesIn(g.guest))), g.agent(allHistory+"; git grep --cached -h '' || :"))...) {
		if mark[0] == 'a' && !onHost[mark] && !g.users.removed[mark] {
			g.t.Fatalf("%s is only in the sandbox, and nothing says so", mark)
		}
	}
}

func (g *game) finish() {
	g.branch()
	g.checkLeftovers()
}

// turnAndUndo has both sides edit during a turn, and takes the turn back.
func (g *game) turnAndUndo() {
	made := set{}
	g.note("a turn begins")
	g.sides.turns.Done = nil
	g.turn(func() {
		for range 2 {
			maps.Copy(made, g.edit(&g.agents))
			g.flow()
			if g.random.IntN(2) == 0 {
				g.edit(&g.users)
				g.flow()
			}
		}
	})
	before := filesIn(g.guest)
	if len(g.sides.turns.Done) == 0 {
		if slices.ContainsFunc(slices.Collect(maps.Keys(marksOf(before))), func(mark string) bool { return made[mark] }) {
			g.t.Fatal("the turn was not recorded")
		}
		return
	}
	g.note("undo the turn")
	if _, err := g.UndoTurn(g.t.Context(), false); err != nil {
		wantError(g.t, err, "Nothing was changed")
		g.want(g.guest, before)
		return
	}
	after := filesIn(g.guest)
	for name, text := range before {
		if !made[name] && after[name] != text {
			g.t.Fatalf("the undo changed %s, which the turn did not touch", name)
		}
	}
	for mark := range marksOf(before) {
		if marksOf(after)[mark] == made[mark] {
			g.t.Fatalf("the turn made %s: %v, and after the undo it is there: %[2]v", mark, made[mark])
		}
	}
	if g.random.IntN(2) == 0 {
		g.note("redo it")
		g.undoTurn(true)
		g.want(g.guest, before)
	}
}

// restart goes on with a copy of the ledger, as a restore does, under a new daemon.
func (g *game) restart() {
	g.note("restart on a copy")
	g.stop()
	copied := newPlace(g.t)
	must(g.t, ledger.Copy(g.options.Ledger, copied))
	g.options.Ledger = copied
	g.connect()
}
