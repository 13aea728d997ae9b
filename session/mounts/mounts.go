// Package mounts keeps the frozen copies of [[mount]] folders that sandboxes boot
// with. It implements sandbox.Volumes, and starts no goroutines.
package mounts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"cohort/session/events"
	"cohort/session/sandbox"
	"cohort/session/workspace"
	"cohort/vm"
)

// Mounts is one session's copies.
type Mounts struct {
	Dir string
	// Private lists what of Cohort's own must never reach a guest.
	Private   []string
	Events    *events.Hub
	Sandboxes *sandbox.Sandboxes

	copying sync.Mutex // guards the copies
	volumes sandbox.Slot[[]vm.Volume]
}

// Volumes returns the copies that were made for the sandbox's last start.
func (m *Mounts) Volumes(sb *sandbox.Sandbox) []vm.Volume { return m.volumes.Get(sb) }

// Prepare copies each [[mount]] as it is now, and tells of what the sandbox does not get.
func (m *Mounts) Prepare(ctx context.Context, op *sandbox.Operation) error {
	sb := op.Sandbox
	settings := sb.Settings()
	for _, why := range settings.Withheld {
		op.Caveat("%s", why)
	}
	if len(settings.Mounts)+len(m.Volumes(sb)) == 0 {
		return nil
	}
	m.copying.Lock()
	defer func() { m.Events.Report("", m.Collect(sb)) }()
	defer m.copying.Unlock()
	var volumes []vm.Volume
	options := workspace.Options{Private: m.Private, MaxBytes: settings.Resources.DiskBytes, Include: settings.MountInclude}
	for _, mount := range settings.Mounts {
		op.Step("Copying %s", mount.Path)
		frozen, err := workspace.Freeze(ctx, mount.Path, m.Dir, options)
		if err != nil && sb.Phase() != sandbox.PhaseSuspended { // That one keeps the copies that it had.
			return fmt.Errorf("cannot mount %s: %w", mount.At, err)
		} else if err == nil {
			volumes = append(volumes, vm.Volume{Dir: frozen.Dir, At: mount.At})
		}
		for _, warning := range frozen.Warnings() {
			op.Caveat("%s", warning)
		}
	}
	m.volumes.Set(sb, volumes)
	return nil
}

// Collect deletes the copies that no sandbox last started with, after one has given
// some up. A back end keeps for itself what a running machine needs.
func (m *Mounts) Collect(*sandbox.Sandbox) (err error) {
	if !m.copying.TryLock() {
		return nil // Whoever is copying collects afterwards.
	}
	defer m.copying.Unlock()
	var used []vm.Volume
	for _, sb := range m.Sandboxes.All() {
		used = append(used, m.Volumes(sb)...)
	}
	copies, _ := os.ReadDir(m.Dir) // There may never have been one.
	for _, entry := range copies {
		dir := filepath.Join(m.Dir, entry.Name())
		// It is renamed first, since half a copy must never pass for a whole one.
		if !slices.ContainsFunc(used, func(v vm.Volume) bool { return v.Dir == dir }) && os.Rename(dir, dir+".old") == nil {
			err = errors.Join(err, os.RemoveAll(dir+".old"))
		}
	}
	return err
}
