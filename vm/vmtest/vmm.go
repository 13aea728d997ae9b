//go:build linux

package vmtest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/statedir"
	"cohort/vm/vmm"
)

// Constructor is qemu.New or firecracker.New.
type Constructor = func(statedir.Options) *vmm.Backend

// rig is a state folder of package vmm, which its tests look into and damage.
type rig struct {
	statedir.Options
	construct Constructor
}

// RunVMM is Run, and then the tests of what package vmm adds to the contracts.
func RunVMM(t *testing.T, construct Constructor) {
	r := rig{Options(t), construct}
	// A path that trips up option parsers, and is too long for a socket's address.
	r.Dir = filepath.Join(r.Dir, "état, with spaces="+strings.Repeat("x", 100))
	t.Run("Contracts", func(t *testing.T) { Run(t, func() vm.Backend { return r.open() }) })
	t.Run("Confinement", r.testConfinement)
	t.Run("Console", r.testConsole)
	t.Run("Resize", r.testResize)
	t.Run("DamagedMemory", r.testDamagedMemory)
	t.Run("TransientFailure", r.testTransientFailure)
	t.Run("Crashes", r.testCrashes)
	t.Run("CopiesUnderLoad", r.testCopiesUnderLoad)
	if r.chains() {
		t.Run("SharedDisk", r.testSharedDisk)
		t.Run("LongChain", r.testLongChain)
	}
	t.Run("FullDisk", func(t *testing.T) { r.testFullDisk(t, r.open().Name() == "qemu") })
	t.Run("Template", r.testTemplate)
	t.Run("NoBoot", r.testNoBoot)
	r.expectNothingLeft(t)
}

func (r rig) open() *vmm.Backend { return r.construct(r.Options) }

func (r rig) chains() bool { return r.open().Name() == "qemu" }

func (r rig) usesJailer() bool { return r.open().Name() == "firecracker" && os.Geteuid() == 0 }

func (r rig) path(s *Sandbox, name string) string {
	return filepath.Join(r.Dir, "machines", string(s.id), name)
}

func (r rig) list(t testing.TB, folder string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Join(r.Dir, folder))
	if !errors.Is(err, os.ErrNotExist) {
		must(t, err)
	}
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

// proc reads a file of the sandbox's VMM in /proc.
func (r rig) proc(s *Sandbox, name string) string { return read(s.t, r.procPath(s, name)) }

func (r rig) procPath(s *Sandbox, name string) string {
	s.t.Helper()
	var run struct{ VMM struct{ PID int } }
	must(s.t, json.Unmarshal([]byte(read(s.t, r.path(s, "run/run.json"))), &run))
	return fmt.Sprintf("/proc/%d/%s", run.VMM.PID, name)
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

// field is the first word after key in a file of /proc.
func field(text, key string) string {
	_, rest, _ := strings.Cut(text, "\n"+key+":")
	return strings.Fields(rest + " missing")[0]
}

// expectNothingLeft waits out any process that is already on its way.
func (r rig) expectNothingLeft(t *testing.T) {
	t.Helper()
	if left := append(r.list(t, "machines"), r.list(t, "volumes")...); len(left) > 0 {
		t.Errorf("machines or volumes are left: %q", left)
	}
	eventually(t, "every process in the state folder ends", func() bool {
		links, _ := filepath.Glob("/proc/[0-9]*/cwd")
		for _, link := range links {
			if dir, _ := os.Readlink(link); strings.HasPrefix(dir, r.Dir) {
				return false
			}
		}
		return true
	})
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	for !holds() {
		if vm.Sleep(ctx, 50*time.Millisecond) != nil {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

// testConfinement checks that the real VMM has what package confine's tests prove.
func (r rig) testConfinement(t *testing.T) {
	s := Boot(t, r.open(), Small)
	status := r.proc(s, "status")
	filters, err := strconv.Atoi(field(status, "Seccomp_filters"))
	must(t, err)
	ours, _ := strconv.Atoi(field(read(t, "/proc/self/status"), "Seccomp_filters"))
	added, want := filters-ours, 2 // Cohort's and the VMM's own
	if r.usesJailer() {
		want = 1
		if mounts := r.proc(s, "mountinfo"); strings.Count(mounts, "\n") != 1 {
			t.Errorf("under the jailer the VMM sees these mounts:\n%s", mounts)
		}
	}
	if field(status, "Uid") == "0" || strings.Trim(field(status, "CapPrm"), "0") != "" || field(status, "NoNewPrivs") != "1" || added != want {
		t.Errorf("the VMM has privileges, or %d seccomp filters instead of %d:\n%s", added, want, status)
	}
	s.expect("cat /sys/block/vd*/ro", "0\n1")
	s.expect("cat /sys/block/vda/queue/write_cache", "write back") // so the guest sends its flushes
}

// testConsole prints little, as a nested guest's serial port passes 100 bytes a second.
// Package vmm floods the drain itself.
func (r rig) testConsole(t *testing.T) {
	s := Boot(t, r.open(), Small)
	s.Shell("(seq 200; echo the end) >/dev/ttyS0 2>&1 &")
	machine := s.machine
	s.release() // as when no daemon runs
	eventually(t, "the console has its last line", func() bool { return strings.HasSuffix(machine.Console(), "200\nthe end") })
}

func (r rig) testResize(t *testing.T) {
	s := Boot(t, r.open(), Small)
	s.Shell("echo kept >/workspace/file; sync")
	s.kill()
	s.size = vm.Resources{CPUs: 2, MemoryBytes: 320<<20 + 1, DiskBytes: 20 * Small.DiskBytes}
	s.start()
	s.expect(fmt.Sprintf("nproc; cat /workspace/file; fallocate -l %d /workspace/big", 18*Small.DiskBytes), "2\nkept")
}

func (r rig) testTemplate(t *testing.T) {
	bootLog := func(s *Sandbox) string { return s.Shell("dmesg | head -n 200 | cksum") }
	first := Boot(t, r.open(), Small)
	first.Shell("echo private >/workspace/file; sync")
	second := Boot(t, r.open(), Small)
	second.expect("ls -A /workspace", "")
	if bootLog(first) != bootLog(second) {
		t.Fatal("two machines of one size did not share a boot")
	}
	second.Remove()

	// The next machine boots, replaces the broken template and drops the stale one.
	current := r.list(t, "templates")
	for _, name := range current {
		spoil(t, filepath.Join(r.Dir, "templates", name, vmm.StateFile))
	}
	must(t, os.Mkdir(filepath.Join(r.Dir, "templates", "older-software"), 0o700))
	third := Boot(t, r.open(), Small)
	if bootLog(first) == bootLog(third) || len(third.warnings) > 0 {
		t.Errorf("with a broken template: no new boot, or warnings %q", third.warnings)
	}
	if got := r.list(t, "templates"); fmt.Sprint(got) != fmt.Sprint(current) {
		t.Errorf("the templates are %q, want %q", got, current)
	}

	// A machine needs neither the cache nor the state folder's copy of its image.
	first.kill()
	must(t, os.RemoveAll(filepath.Join(r.Dir, "images")))
	r.Images = image.NewCache(t.TempDir())
	first.backend = r.open()
	first.start()
	first.expect("cat /workspace/file", "private")
}

func (r rig) testNoBoot(t *testing.T) {
	r.Guest = filepath.Join(t.TempDir(), "not-a-program")
	must(t, os.WriteFile(r.Guest, []byte("text"), 0o600))
	s := create(t, r.open(), Small)
	if err := s.tryStart(); err == nil || !strings.Contains(err.Error(), "Kernel panic") {
		t.Errorf("want the console's last lines, got: %v", err)
	}
	s.expectState(vm.ErrStopped)
}
