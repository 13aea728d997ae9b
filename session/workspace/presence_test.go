package workspace

import (
	"errors"
	"strings"
	"testing"
	"time"
)

const threeFiles = `mkdir -p top/app/d; cd top/app; git init -q; echo 0 | tee a b d/c; commit one; git clone -q . ../../origin`

func (s *couple) waitProblem(problem string) {
	s.t.Helper()
	for began := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		s.mu.Lock()
		now := s.flow.Problem
		s.mu.Unlock()
		if strings.Contains(now, problem) && (problem != "" || now == "") {
			return
		} else if time.Since(began) > time.Minute {
			s.t.Fatalf("the flow's problem is %q, not %q", now, problem)
		}
	}
}

func TestAMissingProjectDeletesNothing(t *testing.T) {
	for name, c := range map[string]struct{ away, problem, back string }{
		"moved":             {"mv top/app away", "missing", "mv away top/app"},
		"its parent moved":  {"mv top away", "missing", "mv away top"},
		"an empty stand-in": {"mv top away; mkdir -p top/app", "missing", "rm -r top; mv away top"},
		"a stranger":        {"mkdir -p new/app; cd new/app; git init -q; echo 1 >x; commit x; cd ../..; mv top away; mv new top", "most of", "mv top new; mv away top"},
		"cloned again":      {"rm -rf top/app", "missing", "git clone -q origin top/app"},
		"emptied":           {"find top/app -mindepth 1 -delete", "missing", "git clone -q origin top/app"},
	} {
		for when, running := range map[string]bool{"while it runs": true, "while it is stopped": false} {
			t.Run(name+" "+when, func(t *testing.T) {
				dir := fixture(t)
				s := coupleIn(t, dir, threeFiles, "top/app")
				s.sides.limits.deletionsSettle, s.sides.limits.rootLook = time.Second, 20*time.Millisecond
				want := tree{"a": "0", "b": "0", "d/c": "0"}
				if running {
					s.follow()
				}
				if sh(t, dir, c.away); !running {
					s.follow()
				}
				s.waitProblem(c.problem)
				if c.problem == "missing" {
					if _, err := s.Sync(t.Context()); !errors.Is(err, errMissing) {
						t.Errorf("a sync: %v", err)
					}
				}
				s.want(s.guest, want)

				if sh(t, dir, c.back); !running {
					s.sync()
				}
				s.waitProblem("")
				s.user("echo 1 | tee a d/c")
				want["a"], want["d/c"] = "1", "1"
				s.waitFor(s.guest, want)
				if told := s.told(); told != "" {
					t.Errorf("it still says %q", told)
				}
			})
		}
	}
}

func TestSyncSendsTheDeletionOfMostFiles(t *testing.T) {
	s := newCouple(t, `echo 0 >a; echo 1 >b; echo 2 >c; echo 3 >d`)
	s.user("rm a b c")
	s.follow()
	s.waitTold("cohort sync api")
	s.sync()
	s.want(s.guest, tree{"d": "3"})
	s.waitProblem("")
}
