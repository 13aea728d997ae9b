//go:build linux

package soak

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"cohort/store"
	"cohort/test/rig"
	"cohort/vm/fault"
	"cohort/vm/guest/procfs"
	"cohort/vm/hostproc"
	"cohort/vm/statedir"
	"cohort/vm/vmm"
)

// A kind of fault strikes, and then takes the way out that the product names.
type kind struct {
	name   string
	weight int
	inject func(*soak)
}

// ownDisk is for VMs. Any other sandbox gets over its disk instead.
const ownDisk = "guest that fills its own disk"

var kinds = []kind{
	{"killed clients", 4, (*soak).killClients},
	{"killed daemon", 6, (*soak).killDaemon},
	{"daemon killed in a copy or a merge", 3, (*soak).crashInCopy},
	{"killed machine", 4, (*soak).killMachine},
	{"full disk", 4, (*soak).runOutOfRoom},
	{"sandbox that fills the host's disk", 2, (*soak).fillHostDisk},
	{"sandbox over its disk", 2, (*soak).outgrowDisk},
	{ownDisk, 1, (*soak).fillOwnDisk},
	{"fork bomb", 1, (*soak).exhaustProcesses},
	{"memory exhaustion", 1, (*soak).exhaustMemory},
	{"truncated database", 2, (*soak).truncateDatabase},
	{"truncated snapshot", 1, (*soak).truncateSnapshot},
	{"truncated layer", 1, (*soak).truncateLayer},
	{"two daemons", 2, (*soak).startTwoDaemons},
	{"upgrade", 2, (*soak).upgrade},
}

var (
	wasKilled = regexp.MustCompile(`signal: killed`)
	anyError  = regexp.MustCompile(`exit status`)
	// hasWayOut matches a message with a second line.
	hasWayOut = regexp.MustCompile(`cohort: .*\n *\S`)
)

func (s *soak) killClients() {
	s.busy(s.workers...)
	s.resting.Store(true) // A killed client's call goes on for a moment, unknown to its worker.
	s.excuse(wasKilled, s.workers...)
	s.mu.Lock()
	for client, started := range s.clients {
		if started {
			_ = client.Process.Kill() // It may just have ended.
		}
	}
	s.mu.Unlock()
	s.killDeck()
}

// strikeDaemon kills it in the middle of the workers' commands.
func (s *soak) strikeDaemon() {
	pid := s.DaemonPID()
	s.busy(s.workers...)
	s.resting.Store(true)
	s.excuse(hasWayOut, s.workers...)
	s.Kill(pid)
}

func (s *soak) killDaemon() {
	s.strikeDaemon()
	s.killDeck()
}

// crashInCopy has the daemon die at a step that is too short for a random moment to hit.
func (s *soak) crashInCopy() {
	points := []string{"jail.copy.paused", "jail.copy.captured", "jail.start.filled", "jail.fold.decided", "jail.fold.moved", "jail.layer.emptied"}
	if s.isVM() {
		points = []string{"vmm.copy.overlaid", "vmm.copy.paused", "vmm.copy.written", "vmm.merge.copied"}
	}
	w, _ := s.victim()
	s.killDeck()
	s.Run("daemon", "stop")
	doomed := *s.User
	doomed.Env = append(slices.Clone(s.Env), fault.Env+"="+points[s.random.IntN(len(points))])
	var daemon struct{ PID int }
	doomed.Try("ls") // A merge that was under way may end it at once.
	_ = json.Unmarshal([]byte(s.Try("daemon", "status", "--json").Stdout), &daemon)
	s.excuse(anyError, w)
	var taken []string
	for range 2 {
		w.writeWord()
		w.snapshot()
		taken = append(taken, fmt.Sprint("snapshot", w.serial))
	}
	w.delete(taken[0])
	w.fork()
	w.delete(taken[1])
	rig.Eventually(s.T, func() error {
		if state := procfs.State(daemon.PID); state != 0 && state != 'Z' {
			return fmt.Errorf("the daemon has not reached %s", doomed.Env[len(doomed.Env)-1])
		}
		return nil
	})
}

func (s *soak) startTwoDaemons() {
	s.strikeDaemon()
	var starting sync.WaitGroup
	for range 3 {
		starting.Go(func() { s.command(nil, "ls") })
	}
	starting.Wait()
	s.killDeck()
}

// upgrade makes the binary another build, so that each command wants to take over.
func (s *soak) upgrade() {
	before := s.DaemonPID()
	s.busy(s.workers...)
	s.resting.Store(true)
	s.excuse(hasWayOut, s.workers...)
	rig.Must(s.T, os.Chtimes(filepath.Join(rig.Bin(s.T), "cohort"), time.Time{}, time.Now()))
	var starting sync.WaitGroup
	for range 2 {
		starting.Go(func() { s.command(nil, "ls") })
	}
	starting.Wait()
	s.killDeck()
	if s.DaemonPID() == before {
		s.T.Fatal("the old daemon runs on")
	}
}

// victim returns one worker, and the others.
func (s *soak) victim() (*worker, []*worker) {
	i := s.random.IntN(len(s.workers))
	return s.workers[i], slices.Delete(slices.Clone(s.workers), i, i+1)
}

// folderOf finds the machine of a sandbox or a snapshot.
func (s *soak) folderOf(table, key string) string {
	var spare struct {
		Tables map[string]map[string]json.RawMessage
	}
	data, err := os.ReadFile(store.SparePath(filepath.Join(s.Home, "cohort.db")))
	rig.Must(s.T, err)
	rig.Must(s.T, json.Unmarshal(data, &spare))
	var disk store.Disk
	rig.Must(s.T, json.Unmarshal(spare.Tables[table][key], &disk))
	return filepath.Join(s.Home, "machines", *backend, "machines", string(disk.Machine))
}

func (s *soak) killMachine() {
	w, _ := s.victim()
	s.busy(s.workers...)
	s.excuse(anyError, w)
	rig.Eventually(s.T, func() error { // Its worker may have it stopped just now.
		var run struct{ VMM, First hostproc.Process }
		if err := statedir.ReadRecord(filepath.Join(s.folderOf("sandboxes", w.name), "run", "run.json"), &run); err != nil {
			return err
		}
		if s.isVM() {
			run.First = run.VMM
		}
		if run.First.WaitFor(0) {
			return os.ErrProcessDone
		}
		s.resting.Store(true)
		return run.First.Kill()
	})
	s.rest()
	w.run, w.unsettled = "", true
}

func (s *soak) runOutOfRoom() {
	pid := s.DaemonPID()
	s.busy(s.workers...)
	s.excuse(anyError, s.workers...)
	spare := []int64{0, 0, 20 << 10, 17 << 20, 260 << 20}[s.random.IntN(5)] // The last two are just over what the product keeps free.
	s.fillDisk(spare)
	s.linger()
	if s.random.IntN(3) == 0 { // A daemon must start on a full disk, or nothing could be removed.
		s.resting.Store(true)
		s.Kill(pid)
		s.killDeck()
		s.Run("ls")
	}
	s.linger()
	s.resting.Store(true)
	s.freeDisk()
}

// truncate cuts off at least half of a file, and now and then all.
func (s *soak) truncate(path string) {
	if real, err := filepath.EvalSymlinks(path); err != nil || !strings.HasPrefix(real, s.disk+"/") {
		s.T.Fatalf("%s is not on the soak's own disk (%v)", path, err)
	}
	info, err := os.Stat(path)
	rig.Must(s.T, err)
	rig.Must(s.T, os.Truncate(path, max(0, s.random.Int64N(info.Size()*5/8)-info.Size()/8)))
}

func (s *soak) truncateDatabase() {
	s.checkLog()
	s.busy(s.workers...)
	s.resting.Store(true)
	s.excuse(anyError, s.workers...)
	s.truncate(filepath.Join(s.Home, "cohort.db"))
	s.rest()
	s.killDeck()
	// A cut in the middle of a transaction can crash the daemon, as the file is mapped.
	s.Try("daemon", "stop")
	rig.Must(s.T, os.Truncate(filepath.Join(s.Home, "run", "daemon.log"), 0))
	if result := s.Try("ls"); result.Status != 0 { // Else only free pages were cut.
		rig.Contains(s.T, result.Stderr, "cohort.db is damaged", "cohort daemon repair")
		s.Run("daemon", "repair")
	}
}

func (s *soak) truncateSnapshot() {
	w, others := s.victim()
	s.busy(others...)
	label := w.next("doomed")
	w.writeWord()
	s.Run("snapshot", w.name, label)
	w.snapshots[label] = w.word
	folder := s.folderOf("snapshots", store.SnapshotKey(w.name, label))
	w.writeWord()
	if s.isVM() && s.random.IntN(2) == 0 {
		s.truncate(filepath.Join(folder, "memory", vmm.StateFile))
		rig.Contains(s.T, w.restoreTo(label).Stderr, "cut short", "Booted the disk instead")
	} else {
		s.truncate(s.ownFileOf(folder))
		rig.Contains(s.T, s.Try("restore", w.name, label).Stderr, "is damaged", "cohort snapshots "+w.name+" --rm "+label)
	}
	w.delete(label)
}

// ownFileOf returns a file of the disk of a snapshot that has just been taken. No other machine has it.
func (s *soak) ownFileOf(folder string) string {
	if s.isVM() { // It shares all, so one file is replaced with a part of itself.
		disk := filepath.Join(folder, vmm.DiskFile)
		s.Script(folder, "head -c 1M disk >part; mv -f part disk")
		return disk
	}
	var record struct{ Layers []string }
	rig.Must(s.T, statedir.ReadRecord(filepath.Join(folder, "machine.json"), &record))
	return filepath.Join(folder, "../../layers", record.Layers[len(record.Layers)-1], "tree/upper/word")
}

// truncateLayer also damages every machine, since those have hard links to it.
func (s *soak) truncateLayer() {
	var images []struct{ Dir string }
	s.JSON(&images, "image", "ls")
	rig.Equal(s.T, "the images in the cache", len(images), 1)
	s.busy(s.workers...)
	s.rest()
	for _, w := range s.workers {
		w.verifyPanes() // A ticker that a VM is still loading would crash, and is then rightly not run again.
	}
	s.truncate(filepath.Join(images[0].Dir, "root.ext4"))
	rig.Contains(s.T, s.Run("image", "ls"), "damaged")
	s.Run("image", "prune")
	for _, w := range s.workers {
		w.run = ""
		s.Run("stop", w.name)
		rig.Contains(s.T, s.command(w, "resume", w.name).Stderr, "is damaged", "files are kept")
	}
}
