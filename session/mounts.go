package session

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"cohort/session/workspace"
	"cohort/vm"
)

func (m *Manager) mountCopies() string { return filepath.Join(m.home.Workspaces(), "mounts") }

// refreshMounts copies each [[mount]] as it is now, for the boot that follows,
// and tells of what the sandbox does not get.
func (op *operation) refreshMounts(ctx context.Context) error {
	settings := op.settings(op.sb)
	for _, why := range settings.Withheld {
		op.warn("%s", why)
	}
	if len(settings.Mounts)+len(op.sb.mounts) == 0 {
		return nil
	}
	op.mounting.Lock()
	defer op.collectMounts()
	defer op.mounting.Unlock()
	var volumes []vm.Volume
	options := workspace.Options{Private: op.private(), MaxBytes: settings.Resources.DiskBytes, Include: settings.MountInclude}
	for _, mount := range settings.Mounts {
		op.step("Copying %s", mount.Path)
		frozen, err := workspace.Freeze(ctx, mount.Path, op.mountCopies(), options)
		if err != nil && op.sb.state != Suspended { // That one keeps the copies that it had.
			return fmt.Errorf("cannot mount %s: %w", mount.At, err)
		} else if err == nil {
			volumes = append(volumes, vm.Volume{Dir: frozen.Dir, At: mount.At})
		}
		for _, warning := range frozen.Warnings() {
			op.warn("%s", warning)
		}
	}
	op.edit(func() { op.sb.mounts = volumes })
	return nil
}

// collectMounts deletes the copies that no sandbox last started with. A back end
// keeps for itself what a running machine needs.
func (m *Manager) collectMounts() {
	if !m.mounting.TryLock() {
		return // Whoever is copying collects afterwards.
	}
	defer m.mounting.Unlock()
	copies, _ := os.ReadDir(m.mountCopies()) // There may never have been one.
	for _, entry := range copies {
		dir := filepath.Join(m.mountCopies(), entry.Name())
		if len(m.sandboxesWhere(func(sb *sandbox) bool {
			return slices.ContainsFunc(sb.mounts, func(v vm.Volume) bool { return v.Dir == dir })
		})) == 0 {
			// Half a copy must never pass for a whole one.
			if doomed := dir + ".old"; os.Rename(dir, doomed) == nil {
				m.Events.Report("", os.RemoveAll(doomed))
			}
		}
	}
}
