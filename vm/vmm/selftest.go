package vmm

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
	"cohort/vm/selftest"
	"cohort/vm/statedir"
)

const (
	// failureLasts is how long a failed self-test is believed. Its cause may have been a passing one.
	failureLasts = time.Hour
	// testerSuffix makes a machine's id that of the machine which is tested in its
	// place. That one goes whenever the other is adopted or removed.
	testerSuffix = ".test"
)

// verdict is the stored result of the latest self-test.
type verdict struct {
	statedir.Versioned
	Host string `json:"host"` // from hostKey
	selftest.Report
}

// hostKey changes with the host's kernel, its CPU, the VMM and how that boots a guest.
func hostKey(host Host) string {
	return digest(DescribeHost(), host.Format, host.Version, host.KernelArgs)
}

func (b *Backend) verdictPath() string { return filepath.Join(b.options.Dir, "self-test.json") }

func (b *Backend) lastSelfTest(host Host) selftest.Report {
	var stored verdict
	if statedir.ReadRecord(b.verdictPath(), &stored) != nil || stored.Host != hostKey(host) {
		return selftest.Report{}
	}
	return stored.Report
}

func isRecent(r selftest.Report) bool { return time.Since(r.Time).Abs() < failureLasts }

func bootFailure(r selftest.Report) error {
	return problem.New("%w: %s", vm.ErrCannotBoot, r.CannotBoot).Hint("`cohort doctor --self-test` tries again, and prints a report")
}

// LastSelfTest implements selftest.Keeper.
func (b *Backend) LastSelfTest(ctx context.Context) selftest.Report {
	host, _ := b.driver.Probe(ctx) // No report is stored for the zero Host.
	return b.lastSelfTest(host)
}

// SelfTest implements selftest.Keeper.
func (b *Backend) SelfTest(ctx context.Context, id vm.ID, spec vm.Spec) (selftest.Report, error) {
	f, err := b.folder(id)
	if err != nil {
		return selftest.Report{}, err
	}
	s, err := b.newStarter(ctx, f, spec, func(vm.Step) {})
	if err != nil {
		return selftest.Report{}, err
	}
	b.testing.Lock()
	defer b.testing.Unlock()
	return s.selfTest(ctx, spec)
}

// selfTestOnce makes sure that this host has been tested, and sets s.diskOnly. The
// test's guest leaves the template for spec, so the machine itself then starts warm.
func (s *starter) selfTestOnce(ctx context.Context, spec vm.Spec) error {
	if s.isTester || s.diskOnly {
		return nil
	}
	s.testing.Lock()
	defer s.testing.Unlock()
	last := s.lastSelfTest(s.host)
	if last.Time.IsZero() || last.CannotBoot != "" || last.CannotSave != "" && !isRecent(last) {
		s.report(vm.Step{Text: "Testing " + s.Name() + " on this host"})
		// A test that cannot be run, as on a full disk, must keep nobody from their files.
		if now, err := s.selfTest(ctx, spec); err == nil {
			last = now
		}
	}
	if last.CannotBoot != "" && hostfs.Exists(s.folder.unusedMark()) {
		return bootFailure(last)
	}
	if s.diskOnly = last.CannotSave != ""; s.diskOnly {
		s.report(vm.Step{Warning: true, Routine: true, Text: fmt.Sprintf(
			"%s cannot save memory on this host, so snapshots and forks hold the disk alone, and nothing can be suspended\n`cohort doctor` says why", s.Name())})
	}
	return ctx.Err()
}

// selfTest runs the test and stores its result. A failure counts only if it comes twice,
// since it costs the host its tier. The second try makes no template, so
// that a VMM which dies of saving one is not taken for one that cannot boot. It is also of a
// plain size, so that one project's settings cannot cost the others their tier.
func (s *starter) selfTest(ctx context.Context, spec vm.Spec) (selftest.Report, error) {
	report, err := s.runTester(ctx, spec, s.options.ColdBoot)
	if hung := report.CannotBoot != "" && time.Since(report.Time) > bootWait; err == nil && !report.Passed() && !hung {
		report, err = s.runTester(ctx, vm.Spec{Image: spec.Image, Resources: vm.Resources{CPUs: 2, MemoryBytes: 512 << 20, DiskBytes: 1 << 30}}, true)
	}
	if err != nil {
		return report, err
	}
	report.VMM = strings.TrimSpace(fmt.Sprintf("%s, version %s\n%s", s.host.Format, s.host.Version, s.host.WhyEmulated))
	// If it cannot be stored, the next start tests again.
	_ = statedir.WriteRecord(s.verdictPath(), verdict{statedir.Current, hostKey(s.host), report})
	return report, nil
}

// runTester tests a machine with the image of s and an empty disk.
func (s *starter) runTester(ctx context.Context, spec vm.Spec, coldBoot bool) (report selftest.Report, err error) {
	tester := &Backend{options: s.options, driver: s.driver, shared: s.shared, isTester: true}
	tester.options.ColdBoot = coldBoot
	f := s.folder.tester()
	if err := errors.Join(f.remove(), f.create(), hostfs.LinkAll(s.folder.image(), f.image())); err != nil {
		return report, errors.Join(err, f.remove())
	}
	defer func() { err = errors.Join(err, f.remove()) }()
	if err := f.addEmptyDisk(ctx, spec.DiskBytes); err != nil {
		return report, err
	}
	if report, err = selftest.Run(ctx, tester, vm.ID(filepath.Base(string(f))), spec); err == nil && !report.Passed() {
		err = diskguard.NeedRoom(string(f), 0) // A guest that its guard has paused gives no answer either.
	}
	return report, err
}

func (f folder) tester() folder { return f + testerSuffix }

// DescribeHost names what a self-test's result depends on, besides the VMM.
func DescribeHost() string {
	var system unix.Utsname
	_ = unix.Uname(&system) // It fails only for a bad pointer.
	text := unix.ByteSliceToString
	return fmt.Sprintf("%s %s (%s) on %s", text(system.Sysname[:]), text(system.Release[:]), text(system.Version[:]), cpuModel())
}
