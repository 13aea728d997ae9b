//go:build linux

package enclosed

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/hostfs"
	"cohort/vm/hostproc"
	"cohort/vm/statedir"
)

const socketName = "link"

var errEnded = errors.New("the sandbox has ended")

// run is the path of a folder for a machine's latest start: its record, its console, and the link's and the
// guard's sockets. It is not on the claim, where a later pod would find the record and have a process like it.
type run string

func (f folder) run() run {
	sum := sha256.Sum256([]byte(f))
	return run(filepath.Join(os.TempDir(), fmt.Sprintf("cohort-run-%x", sum[:8])))
}

// runRecord is written before the process that it names can act.
type runRecord struct {
	statedir.Versioned
	// ID is random.
	ID    string           `json:"id"`
	First hostproc.Process `json:"first"`
	Drain hostproc.Process `json:"drain"`
	// Answered means that the guest has come up.
	Answered bool `json:"answered"`
}

func (r run) record() string           { return filepath.Join(string(r), "run.json") }
func (r run) read() (runRecord, error) { return statedir.ReadRun[runRecord](r.record()) }
func (r run) remove() error            { return os.RemoveAll(string(r)) }

// end kills the run's processes and waits for them. The sandbox's all end with its first.
func (r runRecord) end() error {
	if err := r.First.Kill(); err != nil {
		return err
	}
	r.Drain.WaitFor(5 * time.Second) // for the last words
	return r.Drain.Kill()
}

// end ends the machine, if it runs.
func (r run) end() error {
	record, err := r.read()
	if err != nil {
		return err
	}
	return record.end()
}

// machine is a watch on one run. Several may watch the same one.
type machine struct {
	// Watch is nil until guard, which every machine that leaves this package has had.
	*diskguard.Watch
	isolation vm.Isolation
	run       run
	record    runRecord
	watch     *hostproc.Watch
}

// attach returns f's machine if it runs. Otherwise it ends one whose start was cut short, and returns vm.ErrStopped.
func (b *Backend) attach(f folder) (*machine, error) {
	record, err := f.run().read()
	if err != nil {
		return nil, err
	}
	if record.Answered {
		if m, err := b.watch(f.run(), record); !errors.Is(err, os.ErrProcessDone) {
			return m, err
		}
	}
	if err := record.end(); err != nil {
		return nil, err
	}
	return nil, vm.ErrStopped
}

// watch returns os.ErrProcessDone if the run has ended.
func (b *Backend) watch(r run, record runRecord) (*machine, error) {
	watch, err := record.First.Watch(record.end, errEnded)
	if err != nil {
		return nil, err
	}
	return &machine{isolation: b.isolation(), run: r, record: record, watch: watch}, nil
}

func (m *machine) Isolation() vm.Isolation { return m.isolation }
func (m *machine) Done() <-chan struct{}   { return m.watch.Life.Done() }
func (m *machine) Console() string         { return hostproc.ReadConsole(string(m.run)) }

func (m *machine) Release() {
	if m.Watch != nil {
		m.Watch.Release()
	}
	m.watch.Release()
}

func (m *machine) Dial(ctx context.Context) (io.ReadWriteCloser, error) {
	if m.record.First.WaitFor(0) {
		return nil, errEnded // the socket may be a later run's by now
	}
	ctx, cancel := m.watch.WhileAlive(ctx)
	defer cancel()
	conn, err := hostfs.Untrusted(m.run).Dial(ctx, socketName)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (m *machine) Kill() error {
	if err := m.record.end(); err != nil {
		return err
	}
	m.watch.Wait()
	return nil
}
