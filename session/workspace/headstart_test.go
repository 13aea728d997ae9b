package workspace

import (
	"os"
	"path/filepath"
	"testing"
)

// packedToFollow returns a couple that has been packed with a watching HeadStart, and has yet to adopt it.
func packedToFollow(t *testing.T) (*couple, *HeadStart) {
	s := newCouple(t, `git init -q; mkdir -p d/e data; echo 0 | tee a gone d/e/f data/set; commit one`, "data")
	s.guest = t.TempDir()
	start := NewHeadStart(s.host, true)
	t.Cleanup(start.Close)
	s.packInto(start)
	return s, start
}

func TestWhatChangesBetweenPackAndFollowFlowsIn(t *testing.T) {
	t.Run("files", func(t *testing.T) {
		s, start := packedToFollow(t)
		s.user(`echo 1 >d/e/f; rm gone; mkdir x; echo 1 >x/new`)
		s.Adopt(start)
		s.follow()
		s.waitFor(s.guest, tree{"a": "0", "d/e/f": "1", "x/new": "1"})
	})
	t.Run("a commit", func(t *testing.T) {
		s, start := packedToFollow(t)
		s.user(`git commit -q --allow-empty -m two`)
		s.Adopt(start)
		s.follow()
		s.waitInGuest("git log -1 --format=%s", "two\n")
	})
	t.Run("settings", func(t *testing.T) {
		s, start := packedToFollow(t)
		s.options.Exclude = nil
		s.Adopt(start)
		s.follow()
		s.waitFor(s.guest, filesIn(s.host))
	})
	t.Run("the project's folder", func(t *testing.T) {
		s, start := packedToFollow(t)
		s.sides.limits.rootLook = settleTime
		s.user(`cp -a . ../next; echo 1 >../next/d/e/f`)
		must(t, os.Rename(s.host, s.host+".old"))
		must(t, os.Rename(filepath.Join(filepath.Dir(s.host), "next"), s.host))
		s.Adopt(start)
		s.follow()
		s.waitFor(s.guest, tree{"a": "0", "gone": "0", "d/e/f": "1"})
	})
}
