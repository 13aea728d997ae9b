package workspace

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cohort/session/workspace/ledger"
	"cohort/vm/hostfs"
	"cohort/vm/link/files"
)

func TestHostEditsFlowIn(t *testing.T) {
	s := newCouple(t, `git init -q; mkdir -p d/e; echo 0 | tee a gone d/e/f; echo '*.log' >.gitignore; commit one`, "data")
	s.follow()
	sh(t, s.host, `echo 1 >a.new; mv a.new a; rm gone; mv d moved; mkdir -p x/y data; echo 1 | tee x/y/z data/big out.log .env .prod.env.swp
		ln -s ../a x/link; chmod +x a; echo '-----BEGIN PRIVATE KEY-----' >../deploy; mv ../deploy .`) // An empty one would flow in.
	want := tree{".gitignore": "*.log", "a": "*1", "moved/e/f": "0", "x/y/z": "1", "x/link": "->../a"}
	s.waitFor(s.guest, want)
	s.waitTold(`"deploy"`)

	// The folder that moved is watched under its new name.
	sh(t, s.host, `echo 2 >moved/e/f; echo '*.txt' >.gitignore`)
	want["moved/e/f"], want[".gitignore"], want["out.log"] = "2", "*.txt", "1"
	s.waitFor(s.guest, want)
	s.wantChanges()
}

func TestBurstAndAbsenceLoseNothing(t *testing.T) {
	s := newCouple(t, `echo 0 >a; echo 0 >b`)
	s.follow()
	// More names than the watcher tells apart, while it cannot send any.
	s.lock <- struct{}{}
	for i := range 20_100 {
		s.follower.watcher.Mark(fmt.Sprint(i))
	}
	sh(t, s.host, `mkdir -p d/e; echo 1 | tee a d/e/f`)
	<-s.lock
	s.waitFor(s.guest, tree{"a": "1", "b": "0", "d/e/f": "1"})

	s.connect()
	sh(t, s.host, `echo 2 >a; rm b`)
	s.follow()
	s.want(s.guest, tree{"a": "2", "d/e/f": "1"})
}

func TestSyncLooksAtWhatChanged(t *testing.T) {
	s := newCouple(t, `git init -q; mkdir d; echo 0 | tee a d/linked forced; echo forced >.gitignore; commit one`)
	outside := filepath.Join(t.TempDir(), "link")
	must(t, os.Link(filepath.Join(s.host, "d/linked"), outside))
	s.follower.watcher = files.Watch(s.host) // Nothing follows it, so only a sync sends.
	s.sync()
	want := filesIn(s.guest)
	for i := range 20 {
		want["a"] = fmt.Sprint(i + 1)
		must(t, os.WriteFile(filepath.Join(s.host, "a"), []byte(want["a"]), 0o644))
		s.sync()
		s.want(s.guest, want)
	}

	must(t, os.WriteFile(outside, []byte("unseen"), 0o644)) // The kernel tells only that name's folder.
	s.sync()
	s.want(s.guest, want)
	_, err := s.SyncAll(t.Context())
	must(t, err)
	want["d/linked"] = "unseen"
	s.want(s.guest, want)

	sh(t, s.host, `git add -f forced`)
	s.sync()
	want["forced"] = "0"
	s.want(s.guest, want)
}

func TestAnotherBranchPausesTheFlow(t *testing.T) {
	s := newCouple(t, `git init -q; echo main >a; commit one; git checkout -qb other; echo other | tee a b; commit two; git checkout -q main`)
	s.live.Store(true)
	s.follow()
	sh(t, s.host, `git checkout -q other; echo 1 >c`)
	s.waitTold("cohort sync api")
	sh(t, s.guest, `echo 1 >work`)
	must(t, s.exclusively(t.Context(), s.follower.flowIn))
	must(t, s.exclusively(t.Context(), s.flowOut))
	s.want(s.guest, tree{"a": "main", "work": "1"})
	s.want(s.host, tree{"a": "other", "b": "other", "c": "1"})

	if synced := s.sync(); synced.Files != 3 || synced.Warnings != nil {
		t.Errorf("synced %+v", synced)
	}
	wantOutput(t, s.guest, "git log --format=%s; git status --short --branch", "two\none\n## other\n?? c\n?? work\n")
	sh(t, s.host, `echo 2 >c`)
	want := tree{"a": "other", "b": "other", "c": "2", "work": "1"}
	s.waitFor(s.guest, want)
	s.waitFor(s.host, want)
}

func TestLiveMode(t *testing.T) {
	s := newCouple(t, `mkdir many; for i in $(seq 30); do echo 0 >many/$i; done; echo 0 | tee a gone`)
	s.live.Store(true)
	s.follow()
	want := filesIn(s.host)
	sh(t, s.guest, `echo x >.envrc; echo 1 >a; rm gone`)
	want["a"] = "1"
	delete(want, "gone")
	s.waitFor(s.host, want)
	s.waitTold(`review: ".envrc"`)

	s.lock <- struct{}{}
	sh(t, s.guest, `rm -r many; echo 2 >a`)
	_, err := s.sides.takeAccount(t.Context(), true) // The guest's watcher may have seen only a part so far.
	<-s.lock
	must(t, err)
	want["a"] = "2"
	s.waitTold(`"many/1"`)
	s.waitFor(s.host, want)
	s.connect()
	s.follow()
	sh(t, s.guest, `echo 3 >a`)
	want["a"] = "3"
	s.waitFor(s.host, want)

	s.applyAll()
	s.want(s.host, tree{".envrc": "x", "a": "3"})
	_, err = s.UndoApply(t.Context(), nil)
	must(t, err)
	must(t, s.exclusively(t.Context(), s.flowOut))
	s.want(s.host, want)
}

func TestLiveModeTakesNoMoreThanTheDiskHolds(t *testing.T) {
	s := newCouple(t, `:`)
	s.options.MaxBytes = 1 << 20
	sh(t, s.guest, `truncate -s 2M sparse`)
	must(t, s.exclusively(t.Context(), s.flowOut))
	s.want(s.host, tree{})
	s.waitTold("wait for review")
}

func TestRestoreNeverFlowsToTheHost(t *testing.T) {
	s := newCouple(t, `echo 0 | tee a b c`)
	snapshot, copied := t.TempDir(), newPlace(t)
	sh(t, s.guest, `echo draft >b; cp -a . '`+snapshot+`'; echo 0 >b; echo 1 >a`)
	must(t, ledger.Copy(s.options.Ledger, copied))
	s.applyAll()

	s.stop()
	s.guest, s.options.Ledger = snapshot, copied
	s.live.Store(true)
	s.connect()
	s.follow()
	sh(t, s.guest, `echo 2 >c`)
	s.waitFor(s.host, tree{"a": "1", "b": "0", "c": "2"})
	s.wantChanges("modified b")
}

func TestASyncCarriesWhatChanged(t *testing.T) {
	s := newCouple(t, `seq 500 | xargs touch`)
	s.wantChanges()
	s.carried.Store(0)
	sh(t, s.host, `echo 1 >1`)
	sh(t, s.guest, `echo 1 >2`)
	s.sync()
	s.applyAll()
	if bytes := s.carried.Load(); bytes > 2000 {
		t.Errorf("two edits among 500 files took %d bytes", bytes)
	}
}

// An editor makes random edits on one side. Each text is unique.
type editor struct {
	dir    string
	random *rand.Rand
	// written has what it wrote, less what either editor then replaced or deleted.
	written map[string]bool
}

func (e editor) edit(t *testing.T, text string) {
	names := []string{"a", "b", "c", "d", "d/a", "d/b", "d/e", "d/e/a", "f/a"}
	name := names[e.random.IntN(len(names))]
	file := filepath.Join(e.dir, name)
	for other, old := range filesIn(e.dir) {
		if hostfs.Within(other, name) || hostfs.Within(name, other) {
			delete(e.written, strings.TrimLeft(old, "*->"))
			must(t, os.Remove(filepath.Join(e.dir, other)))
		}
	}
	must(t, os.RemoveAll(file))
	kind := e.random.IntN(6)
	if kind == 0 {
		return
	}
	must(t, os.MkdirAll(filepath.Dir(file), 0o755))
	if e.written[text] = true; kind == 1 {
		must(t, os.Symlink(text, file))
	} else {
		must(t, os.WriteFile(file, []byte(text), []os.FileMode{0o644, 0o755}[kind%2]))
	}
}

// Whatever both sides do, and whenever files move, each text that no editor
// replaced is still there in the end. With the conflicts settled, the two sides are alike.
func TestEditsOnBothSidesConverge(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := newCouple(t, `mkdir d; echo 0 | tee a b d/a`)
			random, written := rand.New(rand.NewPCG(seed, 0)), map[string]bool{}
			editors := []editor{{s.host, random, written}, {s.guest, random, written}}
			for step := range 60 {
				switch choice := random.IntN(12); {
				case choice < 8:
					editors[choice%2].edit(t, fmt.Sprint("text", step))
				case choice == 8:
					s.sync()
				case choice == 9:
					s.applyAll()
				case choice == 10:
					_, err := s.Apply(t.Context(), slices.DeleteFunc(IDs(s.changes()), func(string) bool { return random.IntN(2) == 0 }), Unresolved)
					must(t, err)
				default:
					s.connect()
				}
			}
			s.applyAll()
			s.sync()
			for _, dir := range []string{s.host, s.guest} {
				for _, text := range filesIn(dir) {
					delete(written, strings.TrimLeft(text, "*->"))
				}
			}
			if len(written) > 0 {
				t.Errorf("lost %q", slices.Sorted(maps.Keys(written)))
			}
			s.settle(Mine)
			s.sync()
			s.wantChanges()
			s.want(s.guest, filesIn(s.host))
		})
	}
}
