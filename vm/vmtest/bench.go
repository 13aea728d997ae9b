//go:build linux

package vmtest

import (
	"cmp"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"cohort/vm"
)

// benchSize is the machine that the published figures are for.
var benchSize = vm.Resources{CPUs: min(2, runtime.NumCPU()), MemoryBytes: 1 << 30, DiskBytes: 20 << 30}

// Benchmark measures a back end. A start is timed up to a first command's answer.
// After ColdBoot has run, each time is also given as a part of it, "of-cold".
func Benchmark(b *testing.B, construct Constructor) {
	r := rig{Options(b), construct}
	var cold time.Duration
	// measure reports the mean of the times that once returns.
	measure := func(b *testing.B, once func() time.Duration) time.Duration {
		var total time.Duration
		for b.Loop() {
			total += once()
		}
		mean := total / time.Duration(b.N)
		b.ReportMetric(float64(mean), "ns/op")
		if cold > 0 {
			b.ReportMetric(mean.Seconds()/cold.Seconds(), "of-cold")
		}
		return mean
	}

	b.Run("ColdBoot", func(b *testing.B) {
		options := r.Options
		options.ColdBoot = true
		backend := construct(options)
		cold = 0
		cold = measure(b, func() time.Duration { return timeNew(b, backend) })
	})
	b.Run("TemplateStart", func(b *testing.B) {
		backend := r.open()
		timeNew(b, backend)
		measure(b, func() time.Duration { return timeNew(b, backend) })
	})
	b.Run("Resume", func(b *testing.B) {
		s := Boot(b, r.open(), benchSize)
		measure(b, func() time.Duration {
			s.suspend()
			began := time.Now()
			s.start()
			s.Shell("true")
			return time.Since(began)
		})
	})
	b.Run("PauseIdle", func(b *testing.B) {
		s := Boot(b, r.open(), benchSize)
		s.timePause() // So no earlier memory is left to start from.
		measure(b, s.timePause)
	})
	b.Run("PauseAfterAnother", func(b *testing.B) {
		s := Boot(b, r.open(), benchSize)
		s.Copy()
		measure(b, func() time.Duration { _, copied := s.Copy(); return copied.Pause })
	})
	b.Run("EightForks", func(b *testing.B) {
		snapshot, _ := Boot(b, r.open(), benchSize).Copy()
		for b.Loop() {
			var forks []*Sandbox
			var one float64
			for len(forks) < 8 {
				fork, _ := snapshot.Fork()
				fork.Shell("true")
				forks = append(forks, fork)
				one = cmp.Or(one, r.megabytes(fork))
			}
			b.ReportMetric(one, "one-MB-PSS")
			b.ReportMetric(r.megabytes(forks...)/one, "eight/one")
			for _, fork := range forks {
				fork.Remove()
			}
		}
	})
	b.Run("PauseWellUsed", func(b *testing.B) {
		s := Boot(b, r.open(), benchSize)
		// It ends up both on the disk and in the page cache.
		s.Shell("head -c 1M /dev/urandom >/tmp/piece; cat $(yes /tmp/piece | head -n 700) >/workspace/big")
		measure(b, s.timePause)
	})
	b.Run("Idle", r.benchmarkIdle)
}

func timeNew(b *testing.B, backend vm.Backend) time.Duration {
	began := time.Now()
	s := Boot(b, backend, benchSize)
	defer s.Remove()
	s.Shell("true")
	return time.Since(began)
}

func (s *Sandbox) timePause() time.Duration {
	must(s.t, errors.Join(s.Link.Sync(s.ctx()), s.Link.ShedCache(s.ctx())))
	snapshot, copied := s.Copy()
	snapshot.Remove()
	return copied.Pause
}

// benchmarkIdle watches a machine in which a shell waits.
func (r rig) benchmarkIdle(b *testing.B) {
	const settle, window = 10 * time.Second, 10 * time.Second
	s := Boot(b, r.open(), benchSize)
	s.startCounter()
	time.Sleep(settle) // the guest reports its free pages at leisure
	before, began := r.cpuTime(s), time.Now()
	for b.Loop() {
		time.Sleep(window)
	}
	b.ReportMetric(100*(r.cpuTime(s)-before).Seconds()/time.Since(began).Seconds(), "%-of-core")
	b.ReportMetric(r.megabytes(s), "MB-PSS")
	b.ReportMetric(0, "ns/op")
}

// megabytes is the machines' share of the host's memory.
func (r rig) megabytes(machines ...*Sandbox) (total float64) {
	for _, s := range machines {
		kib, err := strconv.ParseFloat(field(r.proc(s, "smaps_rollup"), "Pss"), 64)
		must(s.t, err)
		total += kib * 1024 / 1e6
	}
	return total
}

func (r rig) cpuTime(s *Sandbox) (total time.Duration) {
	const tick = 10 * time.Millisecond
	_, stat, _ := strings.Cut(r.proc(s, "stat"), ") ")
	for _, ticks := range strings.Fields(stat)[11:13] { // in user and in kernel mode
		n, err := strconv.Atoi(ticks)
		must(s.t, err)
		total += time.Duration(n) * tick
	}
	return total
}
