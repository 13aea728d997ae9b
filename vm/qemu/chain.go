package qemu

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"cohort/vm"
	"cohort/vm/vmm"
)

var _ vmm.Chainer = (*driver)(nil)

const (
	mergeJob = "merge"
	// mergePoll leaves the monitor to others between two looks at a merge.
	mergePoll = 50 * time.Millisecond
)

// chainNode describes one file of the guest's disk, as a node of the file's name. Its
// format and the node below are named, so QEMU takes neither from the file.
func chainNode(name string, below any, readOnly bool) object {
	node := object{
		"driver": "qcow2", "node-name": name, "backing": below, "read-only": readOnly, "discard": "unmap",
		"file": object{"driver": "file", "filename": vmm.InJail(name), "locking": "off"},
	}
	if name == vmm.DiskFile {
		node["driver"] = "raw"
		delete(node, "backing")
	}
	return node
}

func (d *driver) chainArgs(files []string) (args []string) {
	below := ""
	for i, name := range files {
		node, _ := json.Marshal(chainNode(name, below, i < len(files)-1)) // It has only strings and flags.
		args, below = append(args, "-blockdev", string(node)), name
	}
	return append(args, d.deviceArgs(below)...)
}

type node struct {
	Name     string `json:"node-name"`
	Driver   string `json:"drv"`
	ReadOnly bool   `json:"ro"`
}

func (m *monitor) nodes() (all []node, err error) {
	err = m.call("query-named-block-nodes", object{"flat": true}, &all)
	return all, err
}

// closeLowerFiles has QEMU stop holding a file for writing, as it does after a merge down that was called off.
func (m *monitor) closeLowerFiles() error {
	chain, chainErr := m.chain()
	nodes, err := m.nodes()
	err = errors.Join(err, chainErr)
	for _, n := range nodes {
		if i := slices.Index(chain, n.Name); err == nil && i > 0 && !n.ReadOnly {
			below := chain[min(i+1, len(chain)-1)] // The raw file takes none.
			err = m.call("blockdev-reopen", object{"options": []object{chainNode(n.Name, below, true)}}, nil)
		}
	}
	return err
}

func (m *monitor) split(split vmm.Split) error {
	if err := m.closeLowerFiles(); err != nil {
		return err
	}
	if err := m.call("blockdev-add", chainNode(split.Overlay, nil, false), nil); err != nil {
		return err
	}
	return m.call("blockdev-snapshot", object{"node": split.Top, "overlay": split.Overlay}, nil)
}

func (*driver) Split(ctx context.Context, jail vmm.Jail, split vmm.Split) error {
	return withMonitor(ctx, jail, monitorSocket, func(m *monitor) error { return m.split(split) })
}

func (*driver) Merge(ctx context.Context, jail vmm.Jail, merge vmm.Merge) error {
	command, job := "block-commit", object{"job-id": mergeJob, "device": merge.Files[len(merge.Files)-1], "base-node": merge.Files[merge.From], "auto-dismiss": false}
	if !merge.Down {
		// QEMU insists on writing a name into the header.
		command, job["base-node"], job["backing-file"] = "block-stream", merge.Files[merge.From-1], "unused"
	}
	err := withMonitor(ctx, jail, monitorSocket, func(m *monitor) error { return m.call(command, job, nil) })
	for done := false; err == nil && !done; {
		if err = vm.Sleep(ctx, mergePoll); err == nil {
			err = withMonitor(ctx, jail, monitorSocket, func(m *monitor) (err error) {
				done, err = m.mergeHasReached("ready", "concluded")
				return err
			})
		}
	}
	return err
}

type job struct{ ID, Status, Error string }

func (m *monitor) mergeHasReached(statuses ...string) (bool, error) {
	var jobs []job
	switch err := m.call("query-jobs", nil, &jobs); {
	case err != nil:
		return false, err
	case len(jobs) == 0:
		return false, errors.New("the merge was called off")
	case jobs[0].Error != "":
		return false, fmt.Errorf("QEMU's merge: %q", jobs[0].Error)
	}
	return slices.Contains(statuses, jobs[0].Status), nil
}

func (*driver) FinishMerge(ctx context.Context, jail vmm.Jail) error {
	return withMonitor(ctx, jail, monitorSocket, func(m *monitor) error {
		err := m.call("job-complete", object{"id": mergeJob}, nil)
		for done := false; err == nil && !done; {
			if done, err = m.mergeHasReached("concluded"); err == nil && !done {
				err = vm.Sleep(ctx, pollInterval)
			}
		}
		return err
	})
}

func (*driver) Settle(ctx context.Context, jail vmm.Jail) (used []string, err error) {
	err = withMonitor(ctx, jail, monitorSocket, func(m *monitor) error {
		if err := m.endMerge(ctx); err != nil {
			return err
		}
		if used, err = m.chain(); err != nil {
			return err
		}
		return m.dropNodes(used)
	})
	return used, err
}

func (m *monitor) endMerge(ctx context.Context) error {
	for {
		var jobs []job
		if err := m.call("query-jobs", nil, &jobs); err != nil || len(jobs) == 0 {
			return err
		}
		command := "job-cancel"
		if jobs[0].Status == "concluded" {
			command = "job-dismiss"
		}
		_ = m.call(command, object{"id": jobs[0].ID}, nil) // It is refused while the job is ending.
		if err := vm.Sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// chain names the files of the disk that the guest writes, the top one first.
func (m *monitor) chain() (names []string, err error) {
	type link struct {
		Name    string `json:"node-name"`
		Backing *link  `json:"backing"`
	}
	var disks []link
	if err := m.call("query-blockstats", nil, &disks); err != nil {
		return nil, err
	}
	for _, disk := range disks {
		for n := &disk; n != nil; n = n.Backing {
			names = append(names, n.Name)
		}
		if len(names) > 0 && names[len(names)-1] == vmm.DiskFile {
			return names, nil
		}
		names = nil
	}
	return nil, errors.New("QEMU does not list the guest's disk")
}

// dropNodes closes the overlays that are not used, so that their space is freed.
func (m *monitor) dropNodes(used []string) error {
	nodes, err := m.nodes()
	if err != nil {
		return err
	}
	var unused []string
	for _, n := range nodes {
		if n.Driver == "qcow2" && !slices.Contains(used, n.Name) {
			unused = append(unused, n.Name)
		}
	}
	// One that lies under another cannot go first.
	for before := len(unused) + 1; len(unused) < before; {
		before = len(unused)
		unused = slices.DeleteFunc(unused, func(name string) bool { return m.call("blockdev-del", object{"node-name": name}, nil) == nil })
	}
	return nil
}
