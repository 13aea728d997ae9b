package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"

	"cohort/session/workspace/guestgit"
	"cohort/session/workspace/ledger"
	"cohort/session/workspace/undolog"
	"cohort/vm/link/files"
)

// sides is the project, the sandbox's copy of it, and what the two have agreed on.
// It reads and writes them, and leaves it to a Pair and its follower to say when.
type sides struct {
	*Setup
	limits   limits
	host     *files.Folder
	guest    *files.Remote
	guestGit guestgit.Git
	repos    *repos
	// forced has the files that the sandbox's git tracked, although ignored, at the last thorough look.
	forced map[string]bool

	// open fills these in.
	temp     string
	ledger   *ledger.Ledger
	turns    *ledger.Turns
	undoLog  *undolog.Log
	contents *contents
}

func (s *sides) open() error {
	if _, err := os.Stat(s.Project); err != nil {
		return missing(err)
	}
	if err := s.openRecords(); err != nil {
		return err
	}
	if s.ledger.Agreed().Len() > 0 && Hollow(s.Project) {
		return missing(fmt.Errorf("%s is empty", s.Project))
	}
	return nil
}

func (s *sides) openRecords() (err error) {
	if s.temp != "" {
		return nil
	}
	options := s.Options()
	if s.ledger == nil {
		if s.ledger, err = ledger.Open(options.Ledger); err != nil {
			return err
		}
	}
	if s.turns, err = ledger.OpenTurns(options.Ledger); err != nil {
		return err
	}
	if s.undoLog, err = undolog.Open(s.Undo); err != nil {
		return err
	}
	if err := errors.Join(s.undoLog.Prune(options.Undo), s.ledger.Prune(s.turns)); err != nil {
		return err
	}
	if s.temp, err = makeTemp(options.TempDir); err != nil {
		return err
	}
	s.repos.temp = s.temp
	s.contents = &contents{ledger: s.ledger, undoLog: s.undoLog, repos: s.repos, host: s.host, guest: s.guest, temp: s.temp}
	return nil
}

// agree notes a version that both sides have, and the same without the sandbox's applied edits.
func (s *sides) agree(name string, agreed, users files.Version) {
	s.turns.KeepBaseline(name, s.ledger.Get(name))
	s.ledger.Agree(name, agreed, users)
}

// save stores what agree and putInGuest have noted.
func (s *sides) save() error {
	if len(s.turns.Open) > 0 {
		if err := s.turns.Save(); err != nil {
			return errors.Join(err, s.ledger.Save())
		}
	}
	return s.ledger.Save()
}

// putInGuest is the one way by which the host writes a file in the sandbox, so that no
// such write counts as the agent's. It returns the names that it wrote, even with an error.
func (s *sides) putInGuest(ctx context.Context, swaps []files.Swap, open files.Opener) (map[string]bool, error) {
	done, err := s.guest.Put(ctx, swaps, open)
	written := map[string]bool{}
	for _, e := range done {
		written[e.Name] = true
	}
	for _, swap := range swaps {
		if written[swap.Name] {
			s.turns.SkipHostWrite(swap, s.ledger.Get(swap.Name))
		}
	}
	return written, err
}
