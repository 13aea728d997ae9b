package guest

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A write is what a viewer would send, and when.
type write struct {
	size int
	at   time.Time
}

// watched returns a terminal with no program, on the test's clock.
func watched() (*terminal, *viewer, chan write) {
	term := &terminal{hostAway: new(atomic.Bool), ring: ring{size: ringSize}, viewer: new(viewer)}
	v := term.viewer
	term.drained.L, v.changed.L = &term.mu, &term.mu
	term.compaction.PackOne = term.packOne
	writes := make(chan write, 10_000)
	v.tryWrite = func(parts ...[]byte) bool {
		writes <- write{len(slices.Concat(parts...)), time.Now()}
		return true
	}
	return term, v, writes
}

func TestFloodsAreBatchedAndEchoesAreNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		term, v, writes := watched()
		const lines, gap = 5000, 20 * time.Microsecond
		flood := func() {
			for range lines {
				term.append(make([]byte, 100))
				time.Sleep(gap)
			}
		}
		expectAtOnce := func(what string) {
			for synctest.Wait(); len(writes) > 0; {
				<-writes
			}
			now := time.Now()
			term.append([]byte("k"))
			if w := <-writes; w.size != 1 || !w.at.Equal(now) {
				t.Errorf("%s waits %v, in a write of %d", what, w.at.Sub(now), w.size)
			}
		}

		flood()
		time.Sleep(batchDelay)
		synctest.Wait()
		count, total := len(writes), 0
		for range count {
			total += (<-writes).size
		}
		if total != lines*100 || count > lines/50 {
			t.Errorf("%d bytes went in %d writes", total, count)
		}
		time.Sleep(2 * quietAfter)
		expectAtOnce("output after a pause")

		flood()
		term.noteKey(v)
		expectAtOnce("an echo in a flood")
	})
}
