package session

import (
	"cmp"
	"context"

	"cohort/session/config"
	"cohort/store"
	"cohort/vm/backends"
)

// suits reports whether a sandbox is on a back end that a setting could have chosen.
func suits(setting string, sb store.Sandbox) bool {
	return setting == "" || setting == sb.Backend || setting == "auto" && backends.AutoMayPick(sb.Isolation)
}

// followBackendSetting moves a sandbox that holds nothing yet to the back end
// that the config files now name. Any other cannot move, and the user is told.
func (op *operation) followBackendSetting(ctx context.Context) error {
	record, settings := op.sb.record, op.settings(op.sb)
	if record.BackendSetting == "" || record.BackendSetting == settings.Backend {
		return nil
	}
	snapshots, err := op.Snapshots(record.Name)
	if err != nil {
		return err
	}
	if record.Machine != "" || len(snapshots) > 0 {
		if !suits(settings.Backend, record) {
			op.warn("%s stays on %s (%s), where it was made, although backend is now %q\nFor a sandbox on that: cohort up DIR --name NEW",
				record.Name, record.Backend, record.Isolation, settings.Backend)
		}
		return nil
	}
	backend, isolation, err := op.Hosts.Choose(ctx, cmp.Or(record.Host, config.ThisMachine), settings.Backend, settings.MinTier)
	if err != nil {
		return err
	}
	record.Backend, record.BackendSetting, record.Isolation = backend.Name, settings.Backend, isolation
	if err := op.commit(record); err != nil {
		return err
	}
	op.edit(func() { op.sb.backend = backend })
	return nil
}
