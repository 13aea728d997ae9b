//go:build linux

// Package soak injects faults at random into a busy session, and then holds the
// product to all that it had acknowledged. docs/recovery.md says how to run it.
//
// In each round, a worker per sandbox runs commands in a goroutine of its own,
// while the test's goroutine strikes. Once they have stopped, it alone verifies.
// A seed fixes the faults, their order and their delays, but not what each one hits.
package soak

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cohort/test/rig"
)

var (
	seed    = flag.Uint64("seed", 1, "of the random choices")
	count   = flag.Int("faults", len(kinds)-1, "how many to inject; every kind comes once before any comes twice")
	backend = flag.String("backend", "container", "of the sandboxes")
	only    = flag.String("only", "", "inject only the kinds whose name has this text")
	explain = flag.Bool("errors", false, "log what each command that a fault cuts short says")
)

func TestMain(m *testing.M) { rig.Main(m) }

type soak struct {
	*host
	random   *rand.Rand
	workers  []*worker
	working  sync.WaitGroup
	resting  atomic.Bool
	fault    string // the kind of this round
	injected map[string]int

	mu           sync.Mutex
	clients      map[*exec.Cmd]bool
	excused      map[*worker]*regexp.Regexp // what the fault may make its commands say
	journal      []string                   // of this round
	acknowledged int
	failed       int
}

func (s *soak) isVM() bool { return *backend == "qemu" || *backend == "firecracker" }

func TestSoak(t *testing.T) {
	s := &soak{host: newHost(t, *backend), random: rand.New(rand.NewPCG(*seed, 0)), clients: map[*exec.Cmd]bool{}}
	s.workers = []*worker{s.newWorker("api"), s.newWorker("web")}
	s.injected = map[string]int{}
	defer func() {
		s.rest()
		for _, name := range slices.Sorted(maps.Keys(s.injected)) {
			t.Logf("%4d %s", s.injected[name], name)
		}
		if t.Failed() {
			t.Logf("seed %d, the last round:\n%s", *seed, strings.Join(s.journal, "\n"))
		}
	}()
	s.verify()

	for round, k := range s.plan() {
		s.fault, s.journal = k.name, []string{fmt.Sprintf("round %d: %s", round+1, k.name)}
		if !s.attached() {
			s.attach()
		}
		k.inject(s)
		s.rest()
		s.excuse(nil)
		if s.verify(); t.Failed() {
			return
		}
		s.injected[k.name]++
	}
	s.checkLog()
	s.checkNothingIsLeft()
	t.Logf("seed %d on %s: %d faults; %d commands acknowledged and %d cut short; %d requests arrived, all allowed",
		*seed, *backend, *count, s.acknowledged, s.failed, s.server.check(t))
}

// plan lists the faults: each kind once, and then by weight.
func (s *soak) plan() (plan []kind) {
	var weighted []kind
	for _, k := range kinds {
		if strings.Contains(k.name, *only) && (k.name != ownDisk || s.isVM()) {
			plan, weighted = append(plan, k), append(weighted, slices.Repeat([]kind{k}, k.weight)...)
		}
	}
	if len(plan) == 0 {
		s.T.Fatalf("no kind of fault is called %q", *only)
	}
	for len(plan) < *count {
		plan = append(plan, weighted[s.random.IntN(len(weighted))])
	}
	plan = plan[:*count]
	s.random.Shuffle(len(plan), func(i, j int) { plan[i], plan[j] = plan[j], plan[i] })
	return plan
}

// busy sets workers going, and returns at a random moment of their work.
func (s *soak) busy(workers ...*worker) {
	s.resting.Store(false)
	for _, w := range workers {
		s.working.Go(func() {
			for !s.resting.Load() && !s.T.Failed() {
				w.work()
			}
		})
	}
	s.linger()
}

// linger is no wait for anything: it picks the moment of a fault.
func (s *soak) linger() {
	longest := 500 * time.Millisecond
	if s.isVM() {
		longest = 3 * time.Second
	}
	time.Sleep(time.Duration(s.random.Int64N(int64(longest))))
}

// rest waits until the workers' commands have ended.
func (s *soak) rest() {
	s.resting.Store(true)
	s.working.Wait()
}

// excuse lets the workers' commands fail, with an error that matches. No others may.
func (s *soak) excuse(errors *regexp.Regexp, workers ...*worker) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.excused = map[*worker]*regexp.Regexp{}
	for _, w := range workers {
		s.excused[w] = errors
	}
	s.journal = append(s.journal, fmt.Sprintf("%d workers may fail", len(workers)))
}

type outcome = rig.Result

// command runs cohort for a worker, as a client that a fault may kill.
func (s *soak) command(w *worker, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	cmd := s.Command("cohort", args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	s.mu.Lock()
	err := cmd.Start()
	s.clients[cmd] = err == nil
	s.mu.Unlock()
	if err == nil {
		err = cmd.Wait()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.clients, cmd)
	line := fmt.Sprintf("%q: %v: %s", args, err, strings.TrimSpace(stderr.String()))
	s.journal = append(s.journal, line)
	if w != nil && err != nil {
		w.unsettled = true
	}
	if err == nil {
		s.acknowledged++
	} else if s.failed++; s.excused[w] == nil || !s.excused[w].MatchString(line) || strings.Contains(line, "bug in Cohort") {
		s.T.Errorf("nothing excuses %s", line)
	} else if *explain {
		s.T.Log(line)
	}
	return outcome{Stdout: stdout.String(), Stderr: stderr.String(), Status: cmd.ProcessState.ExitCode()}
}
