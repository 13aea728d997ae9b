package vmm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
	"cohort/vm/statedir"
)

// transferWait bounds the saving or loading of a guest's memory.
const transferWait = 30 * time.Minute

// hardware is the computer that a guest believes itself to be on.
type hardware struct {
	VMM       string       `json:"vmm"`
	CPU       string       `json:"cpu"`
	Isolation vm.Isolation `json:"isolation"`
	Size      vm.Resources `json:"size"`
}

// savedMemory describes a folder of saved memory: a suspended machine's or a
// template. Its files never change, so copies share them by hard links.
type savedMemory struct {
	statedir.Versioned
	hardware
	Files map[string]int64 `json:"files"` // sizes by name
}

const memoryRecord = "memory.json"

// unusable is why saved memory will never run here.
type unusable string

func (u unusable) Error() string { return string(u) }

// openMemory checks that the memory in dir is whole and fits today's hardware,
// whose size does not matter. It returns the hardware that it was saved on.
func openMemory(dir string, today hardware) (hardware, error) {
	var saved savedMemory
	err := statedir.ReadRecord(filepath.Join(dir, memoryRecord), &saved)
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, vm.ErrDamaged):
		return hardware{}, unusable("its description is damaged")
	case err != nil:
		return hardware{}, err
	case saved.CPU != today.CPU:
		return hardware{}, unusable(fmt.Sprintf("it was saved on another CPU, %s", saved.CPU))
	case today.Isolation.Emulated && !saved.Isolation.Emulated:
		// The same CPU had KVM before, so it can have it again.
		return hardware{}, problem.New("the machine was suspended under KVM, which does not work at present").Hint("`cohort doctor` says why")
	case saved.VMM != today.VMM:
		return hardware{}, unusable(fmt.Sprintf("it was saved by %s, and this is %s", saved.VMM, today.VMM))
	}
	for name, size := range saved.Files {
		info, err := os.Stat(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() != size {
			return hardware{}, unusable(fmt.Sprintf("its file %q is missing or cut short", name))
		} else if err != nil {
			return hardware{}, err
		}
	}
	return saved.hardware, nil
}

// hostFor returns the VMM to offer the memory in dir to. openMemory judges the pair.
func (s starter) hostFor(ctx context.Context, dir string) Host {
	var saved savedMemory
	upgrader, ok := s.driver.(Upgrader)
	if !ok || statedir.ReadRecord(filepath.Join(dir, memoryRecord), &saved) != nil || saved.VMM == s.host.Format {
		return s.host
	}
	return upgrader.HostFor(ctx, saved.VMM, s.host)
}

// pause cannot be called off, or the request might land after the resume that undoes it.
func (m *machine) pause(ctx context.Context) error {
	return m.ask(context.WithoutCancel(ctx), transferWait, func(ctx context.Context) error { return m.driver.Pause(ctx, m.folder.jail()) })
}

// prepareMemory makes dir for writeMemory while the guest still runs. It gets the
// files that the guest booted with, or only those in keep.
func (m *machine) prepareMemory(ctx context.Context, dir string, keep ...string) error {
	if err := hostfs.LinkAll(m.folder.bootFiles(), dir, keep...); err != nil {
		return err
	}
	return m.cloneBaseline(ctx, filepath.Join(dir, RAMFile))
}

// writeMemory saves a paused guest in the folder from prepareMemory.
func (m *machine) writeMemory(ctx context.Context, dir string) error {
	// However the save ends, the VMM may forget which pages have changed.
	if err := m.folder.dropBaseline(); err != nil {
		return err
	}
	return m.ask(ctx, transferWait, func(ctx context.Context) error {
		return m.driver.Save(ctx, m.folder.jail(), m.run.Hardware.Size.MemoryBytes, dir)
	})
}

// sealMemory makes what writeMemory wrote small, read-only and durable. The guest
// may be running again by now.
func (m *machine) sealMemory(dir string) error {
	if err := digHoles(filepath.Join(dir, RAMFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	saved := savedMemory{statedir.Current, m.run.Hardware, map[string]int64{}}
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		info, err := e.Info()
		if err != nil {
			return err
		}
		saved.Files[e.Name()] = info.Size()
		if err := errors.Join(os.Chown(path, os.Geteuid(), -1), os.Chmod(path, 0o444), hostfs.Sync(path)); err != nil {
			return err
		}
	}
	record := filepath.Join(dir, memoryRecord)
	if err := statedir.WriteRecord(record, saved); err != nil {
		return err
	}
	if m.run.TracksPages {
		m.folder.keepBaseline(dir, savedBaseline)
	}
	return hostfs.Sync(record, dir)
}
