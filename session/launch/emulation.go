package launch

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"cohort/session/config"
	"cohort/session/events"
	"cohort/session/layout"
	"cohort/session/sandbox"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/backends"
	"cohort/vm/problem"
	"cohort/vm/vmm"
)

// gVisor names the back end, and the deck's action that moves to it.
const gVisor = "gvisor"

func emulatedHere(sb *sandbox.Sandbox) bool {
	record := sb.Record()
	return record.Isolation.Emulated && record.Host == ""
}

// lackOfPermission is the error of a user who could have KVM, or nil.
func lackOfPermission() error {
	if err := vmm.CheckKVM(); errors.Is(err, vm.ErrNotReady) {
		return err
	}
	return nil
}

// whyEmulated says so if a sandbox is slow for no good reason. For a new one, auto has said it.
func whyEmulated(sb *sandbox.Sandbox) string {
	record := sb.Record()
	if !emulatedHere(sb) || record.Machine == "" && record.BackendSetting == backends.Auto {
		return ""
	}
	if err := lackOfPermission(); err != nil {
		return fmt.Sprintf("Sandboxes are emulated and slow: %s\nEach gets KVM once it has been stopped and started", problem.Text(err))
	}
	return ""
}

// gVisorOffered is stored once the user has been told of the faster tier.
const gVisorOffered store.Value[bool] = "gvisor-move-offered"

// explainEmulation is for when a deck opens. It tells a user who could have KVM how, each time.
// It tells any other of gVisor, once ever, if "auto" has settled for emulation.
func (l *Launcher) explainEmulation() {
	emulated := l.Sandboxes.Where(emulatedHere)
	for _, sb := range emulated {
		if why := whyEmulated(sb); why != "" {
			l.Events.Notify(events.Notice{Text: why, Problem: true})
		}
	}
	if !slices.ContainsFunc(emulated, func(sb *sandbox.Sandbox) bool {
		settings := sb.Project.Proposed()
		return settings.Backend == backends.Auto && settings.MinTier <= vm.TierUserspace
	}) {
		return
	}
	if err := vmm.CheckKVM(); err == nil || errors.Is(err, vm.ErrNotReady) {
		return
	}
	var offered bool
	err := l.DB.View(func(tx *store.Tx) (err error) {
		offered, _, err = gVisorOffered.Get(tx)
		return err
	})
	if err == nil && !offered {
		l.Events.Notify(events.Notice{Text: "Without KVM, sandboxes are emulated and slow", Action: gVisor})
		err = l.DB.Update(func(tx *store.Tx) error { return gVisorOffered.Put(tx, true) })
	}
	l.Events.Report("", err)
}

// CheckGVisor says why a sandbox cannot move to gVisor, or has no need to.
func (l *Launcher) CheckGVisor(ctx context.Context, name string) error {
	sb, err := l.Sandboxes.Get(name)
	if err != nil {
		return err
	}
	if !emulatedHere(sb) {
		return problem.New("%s is not emulated on this machine", name).Hint("For a sandbox on gVisor: cohort up DIR --backend gvisor --name NEW")
	}
	if err := lackOfPermission(); err != nil {
		return fmt.Errorf("KVM is as fast and safer, and within reach: %w", err)
	}
	_, _, err = l.Sandboxes.Hosts.Choose(ctx, config.ThisMachine, gVisor, max(sb.Project.Trusted().MinTier, sb.Project.Proposed().MinTier))
	return err
}

// MoveToGVisor makes gVisor the user's back end, and returns a pane in the sandbox that the
// project has there. A disk cannot move, so a sandbox that has one stays, as a fork. With
// replace it is destroyed instead, unless it has work to lose.
func (l *Launcher) MoveToGVisor(ctx context.Context, name string, replace bool) (layout.PaneID, error) {
	if err := l.CheckGVisor(ctx, name); err != nil {
		return 0, err
	}
	sb, err := l.Sandboxes.Get(name)
	if err != nil {
		return 0, err
	}
	if err := config.SetUser(l.Home.Config, "sandbox", "backend", gVisor); err != nil {
		return 0, err
	}
	if err := errors.Join(l.retire(ctx, sb, replace), l.Projects.ReadUserFiles(ctx)); err != nil {
		return 0, err
	}
	l.Events.DismissWhere(func(n events.Notice) bool { return n.Action == gVisor })
	moved := l.Sandboxes.Where(func(other *sandbox.Sandbox) bool {
		return isMain(other, sb.Project) && other.Record().Backend == gVisor
	})
	if len(moved) > 0 {
		return l.show(moved[0])
	}
	// A cohort.toml that names a back end would go before the user's.
	next, err := l.add(ctx, sb.Project, UpOptions{Host: config.ThisMachine, Backend: gVisor})
	if err != nil {
		return 0, err
	}
	if agent := sb.Record().Agent; agent != "" {
		err = next.Operate(ctx, func(op *sandbox.Operation) error {
			return op.Update(func(record *store.Sandbox) { record.Agent = agent })
		})
	}
	id, shown := l.show(next)
	return id, errors.Join(err, shown)
}

// retire keeps a sandbox from being the one that its project opens.
func (l *Launcher) retire(ctx context.Context, sb *sandbox.Sandbox, replace bool) error {
	if sb.Record().Machine == "" { // Its first start may be minutes from its end.
		if err := l.Sandboxes.Stop(ctx, sb.Name); err != nil {
			return err
		}
	}
	if replace || sb.Record().Machine == "" {
		if losses := l.Workspaces.Losses(ctx, sb.Name); losses.Warning == "" && losses.Note == "" {
			return l.Sandboxes.Remove(ctx, sb.Name)
		}
	}
	return sb.Operate(ctx, func(op *sandbox.Operation) error {
		return op.Reconfigure(func(record *store.Sandbox) { record.Forked, record.BackendSetting = true, "" })
	})
}
