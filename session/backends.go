package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"cohort/session/config"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/remote"
)

// backends lists every back end, the strongest first.
type backends []vm.Backend

var errNotLinux = errors.New("sandboxes run only on Linux\nRun them on a Linux machine that ssh reaches: add --host HOST, or put host = \"HOST\" in your config.toml")

// guestBinary is where cohort-guest must be: beside this program.
func guestBinary() (string, error) {
	self, err := os.Executable()
	return filepath.Join(filepath.Dir(self), "cohort-guest"), err
}

func (all backends) named(name string) (vm.Backend, error) {
	names := []string{"auto"}
	for _, backend := range all {
		if backend.Name() == name {
			return backend, nil
		}
		names = append(names, backend.Name())
	}
	return nil, fmt.Errorf("this version of Cohort has no back end %q\nIt has %s", name, strings.Join(names, ", "))
}

// choose returns the named back end, or for "auto" the strongest that works. It
// warns ProgressOf(ctx) of a stronger one that only needs mending.
func (all backends) choose(ctx context.Context, name string, floor vm.Tier) (vm.Backend, vm.Isolation, error) {
	if len(all) == 0 {
		return nil, vm.Isolation{}, errNotLinux
	}
	if name != "auto" {
		backend, err := all.named(name)
		if err != nil {
			return nil, vm.Isolation{}, err
		}
		isolation, err := probe(ctx, backend, floor)
		return backend, isolation, err
	}
	var reasons []error
	for _, backend := range all {
		if far, ok := backend.(remote.Backend); sharesKernel(backend) || ok && far.Traits().SharesKernel {
			continue // Its probe would take time, and change nothing.
		}
		isolation, err := probe(ctx, backend, floor)
		if err == nil && autoMayPick(isolation) {
			if i := slices.IndexFunc(reasons, func(err error) bool { return errors.Is(err, vm.ErrNotReady) }); i >= 0 {
				vm.ProgressOf(ctx)(vm.Step{Warning: true, Text: fmt.Sprintf("New sandboxes get %s (%s) and keep it, as a stronger back end failed\n%v", backend.Name(), isolation, reasons[i])})
			}
			return backend, isolation, nil
		}
		reasons = append(reasons, err)
	}
	where, doctor := "here", "cohort doctor"
	if host := hostName(all[0]); host != "" {
		where, doctor = "on "+host, doctor+" --host "+host
	}
	return nil, vm.Isolation{}, fmt.Errorf("no back end can run this sandbox %s\n%w\n`%s` also lists the back ends below tier 4, which you must choose by name", where, errors.Join(reasons...), doctor)
}

// autoMayPick keeps "auto" from ever dropping to a shared kernel by itself.
func autoMayPick(isolation vm.Isolation) bool { return isolation.Tier >= vm.TierVM }

func probe(ctx context.Context, backend vm.Backend, floor vm.Tier) (vm.Isolation, error) {
	isolation, err := backend.Probe(ctx)
	if err != nil {
		return isolation, fmt.Errorf("%s: %w", backend.Name(), err)
	}
	if !isolation.Meets(floor) {
		return isolation, fmt.Errorf("%s: it gives %s here, which is below min_tier = %d\n`cohort doctor` says how to get more; or lower min_tier",
			backend.Name(), isolation, floor)
	}
	return isolation, nil
}

// suits reports whether a sandbox is on a back end that a setting could have chosen.
func suits(setting string, sb store.Sandbox) bool {
	return setting == "" || setting == sb.Backend || setting == "auto" && autoMayPick(sb.Isolation)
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
	backend, isolation, err := op.chooseBackend(ctx, cmp.Or(record.Host, config.ThisMachine), settings.Backend, settings.MinTier)
	if err != nil {
		return err
	}
	record.Backend, record.BackendSetting, record.Isolation = backend.Name(), settings.Backend, isolation
	if err := op.commit(record); err != nil {
		return err
	}
	op.edit(func() { op.sb.backend = backend })
	return nil
}
