package egress

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"
)

func denial(sandbox string, n int) Decision {
	return Decision{Time: time.Now(), Sandbox: sandbox, Verdict: Deny, Host: strconv.Itoa(n) + ".test", Count: 1}
}

func all(Decision) bool { return true }

func TestLogWritesByItselfAndThenRests(t *testing.T) {
	storage, changed := &memory{}, make(chan struct{}, 8)
	log := NewLog(storage, func() { changed <- struct{}{} })
	defer log.Close()
	for _, n := range []int{1, 2, 1, 1} {
		log.Record(denial("api", n))
	}
	<-changed
	eventually(t, "each is stored", func() bool { return len(must(storage.Decisions("api"))) == 4 })
	log.mu.Lock()
	equal(t, "timer", log.timer, nil)
	log.mu.Unlock()

	next := NewLog(storage, func() {})
	check(t, next.Load("api"))
	for _, rows := range [][]Decision{log.Recent(), next.Recent()} {
		equal(t, "rows", fmt.Sprint(len(rows), rows[0].Host, rows[0].Count, rows[1].Host, rows[1].Count), "22.test11.test3")
	}
	check(t, next.Remove("api"))
	equal(t, "after Remove", len(next.Recent())+len(must(next.History("api"))), 0)
}

func TestFloodLosesNoCountAndNoNeighbour(t *testing.T) {
	log := NewLog(&memory{}, func() {})
	defer log.Close()
	log.Record(denial("quiet", 0))
	leak := denial("loud", 0)
	leak.Leak = true
	log.Record(leak)
	const flood = 200_000
	for n := range flood {
		d := denial("loud", n)
		if n%4 == 0 {
			d.Verdict = Allow
		}
		if log.Record(d); n%1000 == 0 {
			check(t, log.Flush())
		}
	}
	loud := must(log.History("loud"))
	equal(t, "bounded", len(loud) <= maxStored && len(log.Recent()) <= maxRecent+1, true)
	equal(t, "all", total(loud, all), flood+1)
	equal(t, "allowed", total(loud, func(d Decision) bool { return d.Verdict == Allow }), flood/4)
	equal(t, "the leak is stored", slices.Contains(loud, leak), true)
	equal(t, "the leak is shown", slices.Contains(log.Recent(), leak), true)
	equal(t, "the neighbour is stored", len(must(log.History("quiet"))), 1)
	equal(t, "the neighbour is shown", log.Recent()[0].Sandbox, "quiet")
}

func TestDownloadsPushNoDenialOutOfThePanel(t *testing.T) {
	const downloads = 7 * maxRecent
	storage, denied := &memory{}, denial("api", 0)
	log, next := NewLog(storage, func() {}), NewLog(storage, func() {})
	defer log.Close()
	log.Record(denied)
	for n := range downloads {
		d := denial("api", n+1)
		d.Verdict, d.Reason, d.Host, d.Method, d.Path = Allow, ReasonRule, "packages.example.com", "GET", fmt.Sprint("/", n)
		log.Record(d)
		check(t, log.Flush())
	}
	equal(t, "counted", total(log.Recent(), all), downloads+1)
	check(t, next.Load("api"))
	equal(t, "the denial is shown", slices.Contains(log.Recent(), denied), true)
	equal(t, "and by a new daemon", slices.Contains(next.Recent(), denied), true)
}

func TestFullDiskLosesNoCount(t *testing.T) {
	storage := &memory{failure: errors.New("no space left")}
	log := NewLog(storage, func() {})
	defer log.Close()
	for n := range 1000 {
		log.Record(denial("api", n))
		contains(t, fmt.Sprint(log.Flush()), "no space left")
	}
	equal(t, "readable meanwhile", total(must(log.History("api")), all), 1000)
	storage.mu.Lock()
	storage.failure = nil
	storage.mu.Unlock()
	check(t, log.Flush())
	equal(t, "stored", total(must(storage.Decisions("api")), all), 1000)
}

func TestStalledFollowerHoldsNothingUpAndMissesNothing(t *testing.T) {
	log := NewLog(&memory{}, func() {})
	defer log.Close()
	log.Record(denial("api", 0))
	ctx, cancel := context.WithCancel(t.Context())
	var followed atomic.Int64
	resume, ended := make(chan struct{}), make(chan error)
	go func() {
		ended <- log.Follow(ctx, "api", func(d Decision) error {
			followed.Add(d.Count)
			<-resume
			return nil
		})
	}()
	eventually(t, "the history is given", func() bool { return followed.Load() == 1 })
	for n := range 999 {
		log.Record(denial("api", n))
		log.Record(denial("web", n))
		check(t, log.Flush())
	}
	close(resume)
	eventually(t, "the rest is given", func() bool { return followed.Load() >= 1000 })
	cancel()
	equal(t, "end", <-ended, context.Canceled)
	equal(t, "followed", followed.Load(), 1000)
}

func TestManySandboxesShareThePanel(t *testing.T) {
	const sandboxes, each = 100, 50
	log := NewLog(&memory{}, func() {})
	defer log.Close()
	leak := denial("app7", 0)
	leak.Leak = true
	denied := denial("app7", 1)
	log.Record(leak)
	log.Record(denied)
	for n := range sandboxes * each {
		d := denial(fmt.Sprint("app", n%sandboxes), n+2)
		d.Verdict, d.Reason, d.Path = Allow, ReasonRule, fmt.Sprint("/", n)
		log.Record(d)
	}
	overBudget := denial("app7", sandboxes*each+2)
	overBudget.Reason = ReasonBudget
	log.Record(overBudget)
	check(t, log.Flush())
	rows := log.Recent("app3")
	of := func(sandbox string) int {
		return len(slices.DeleteFunc(slices.Clone(rows), func(d Decision) bool { return d.Sandbox != sandbox }))
	}
	equal(t, "a share", of("app4"), maxShown/sandboxes)
	equal(t, "the one that is named", of("app3"), each)
	equal(t, "an old leak and denial are shown", slices.Contains(rows, leak) && slices.Contains(rows, denied), true)
	equal(t, "in order", slices.IsSortedFunc(rows, func(a, b Decision) int { return a.Time.Compare(b.Time) }), true)
	equal(t, "denials", log.Denials("app7"), 3)
}
