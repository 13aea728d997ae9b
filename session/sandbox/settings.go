package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"cohort/session/config"
	"cohort/session/events"
	"cohort/session/project"
	"cohort/store"
	"cohort/vm/backends"
	"cohort/vm/problem"
)

// Settings returns what is in force. It is the zero one until the sandbox first starts under this daemon.
func (sb *Sandbox) Settings() project.Settings {
	if settings := locked(sb, &sb.settings); settings != nil {
		return *settings
	}
	return project.Settings{}
}

// HasSettings reports whether any are in force. A sandbox that has none gets them when it starts.
func (sb *Sandbox) HasSettings() bool { return locked(sb, &sb.settings) != nil }

// NextSettings returns what the sandbox would run with, as the files were last read.
func (sb *Sandbox) NextSettings() project.Settings {
	return locked(sb, &sb.source).SettingsFor(sb.Record())
}

// ReadSettings is NextSettings as the files stand now. A bad file leaves the last good settings.
func (sb *Sandbox) ReadSettings(ctx context.Context) project.Settings {
	_ = sb.Project.ReadFiles(ctx)
	return sb.NextSettings()
}

// ApplyPolicy puts NextSettings in force, all but their credentials.
func (sb *Sandbox) ApplyPolicy() error {
	sb.applying.Lock()
	defer sb.applying.Unlock()
	settings := sb.NextSettings()
	err := sb.all.Parts.Access.SetPolicy(sb, settings)
	if err == nil {
		sb.edit(func() { sb.settings = &settings })
		sb.shortage.changed.Fire()
	}
	return err
}

// applyCredentials can be slow, so it comes after ApplyPolicy.
func (sb *Sandbox) applyCredentials() (added []string, err error) {
	added, err = sb.all.Parts.Access.SetCredentials(sb)
	// This closes the tunnels to hosts that now have a credential.
	return added, errors.Join(err, sb.ApplyPolicy())
}

// SetSource gives the sandbox its settings from elsewhere, at once.
func (sb *Sandbox) SetSource(source SettingsSource) error {
	sb.edit(func() { sb.source = source })
	if err := sb.ApplyPolicy(); err != nil {
		return err
	}
	_, err := sb.applyCredentials()
	return err
}

// Reapply implements project.Sandboxes.
func (s *Sandboxes) Reapply(p *project.Project) { s.reapply(s.of(p)...) }

// Reconfigure stores a change to the record that bears on the settings, and applies it.
func (op *Operation) Reconfigure(change func(*store.Sandbox)) error {
	err := op.Update(change)
	if err == nil {
		op.all.reapply(op.Sandbox)
	}
	return err
}

// reapply sets every policy first, so that no deny waits for another sandbox's keyring.
func (s *Sandboxes) reapply(sandboxes ...*Sandbox) {
	before := map[*Sandbox]project.Settings{}
	for _, sb := range sandboxes {
		if sb.HasSettings() {
			before[sb] = sb.Settings()
			s.Events.Report(sb.Name, sb.ApplyPolicy())
		}
	}
	for sb, old := range before {
		added, err := sb.applyCredentials()
		s.Events.Report(sb.Name, err)
		for _, variable := range added {
			sb.notify(fmt.Sprintf("$%s is set in new panes. Programs that already run keep their environment", variable))
		}
		if conn := sb.Conn(); conn != nil {
			for _, changed := range s.Parts.OnSettings {
				changed(conn, old)
			}
		}
		if sb.Phase() == PhaseReady {
			sb.noteUnapplied(old)
		}
	}
}

func (sb *Sandbox) notify(text string) {
	sb.all.Events.Notify(events.Notice{Sandbox: sb.Name, Text: text})
}

// noteUnapplied tells the user of new settings that a running machine cannot take.
func (sb *Sandbox) noteUnapplied(old project.Settings) {
	now, isolation := sb.Settings(), sb.Record().Isolation
	if now.Backend != old.Backend {
		sb.inBackground(func(op *Operation) { op.report(op.followBackendSetting(op.ctx)) })
	}
	if !sb.Backend().SavesMemory { // Then its disk is a folder, whose guard takes a new limit at once.
		old.Resources.DiskBytes = now.Resources.DiskBytes
	}
	if now.Resources != old.Resources {
		sb.notify("Its new size applies once it has been stopped and started")
	}
	if !slices.Equal(now.Mounts, old.Mounts) {
		sb.notify("Its mounts change once it has been stopped and started")
	}
	if now.MinTier != old.MinTier && !isolation.Meets(now.MinTier) {
		sb.all.Events.Report(sb.Name, problem.New("it runs at %s, which is now below min_tier = %d", isolation, now.MinTier).Hint("Once stopped, it will not start again at that tier"))
	}
}

// Suits reports whether the sandbox is on a back end that a setting could have chosen.
func (sb *Sandbox) Suits(setting string) bool {
	record := sb.Record()
	return setting == "" || setting == record.Backend || setting == backends.Auto && backends.AutoMayPick(record.Isolation)
}

// followBackendSetting moves a sandbox that holds nothing yet to the back end
// that the config files now name. Any other cannot move, and the user is told.
func (op *Operation) followBackendSetting(ctx context.Context) error {
	sb := op.Sandbox
	record, settings := sb.record, sb.Settings()
	if record.BackendSetting == "" || record.BackendSetting == settings.Backend {
		return nil
	}
	snapshots, err := op.all.Snapshots(sb.Name)
	if err != nil {
		return err
	}
	if record.Machine != "" || len(snapshots) > 0 {
		if !sb.Suits(settings.Backend) {
			op.Caveat("%s stays on %s (%s), where it was made, although backend is now %q\nFor a sandbox on that: cohort up DIR --name NEW",
				record.Name, record.Backend, record.Isolation, settings.Backend)
		}
		return nil
	}
	return op.chooseBackend(ctx)
}

// chooseBackend moves a sandbox that holds nothing to the back end that its settings ask for.
func (op *Operation) chooseBackend(ctx context.Context) error {
	sb := op.Sandbox
	record, settings := sb.record, sb.Settings()
	backend, isolation, err := op.all.Hosts.Choose(ctx, cmp.Or(record.Host, config.ThisMachine), settings.Backend, settings.MinTier)
	if err != nil {
		return err
	}
	record.Backend, record.BackendSetting, record.Isolation = backend.Name, settings.Backend, isolation
	if err := op.commit(record); err != nil {
		return err
	}
	sb.edit(func() { sb.backend = backend })
	return nil
}
