package backends

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"cohort/vm"
	"cohort/vm/problem"
)

// Choose returns the named back end, or for Auto the strongest that works. It
// warns ProgressOf(ctx) of a stronger one that only needs mending. Auto takes one
// that has failed its self-test only if there is no other.
func (l List) Choose(ctx context.Context, name string, floor vm.Tier) (Backend, vm.Isolation, error) {
	if name != Auto {
		backend, err := l.Named(name)
		if err != nil {
			return Backend{}, vm.Isolation{}, err
		}
		isolation, err := backend.Check(ctx, floor)
		return backend, isolation, err
	}
	var reasons []error
	var failed List
	for _, backend := range l {
		if backend.SharesKernel() {
			continue // Its probe would take time, and change nothing.
		}
		isolation, err := backend.probe(ctx, floor)
		if errors.Is(err, vm.ErrCannotBoot) {
			failed = append(failed, backend)
		}
		if err == nil && AutoMayPick(isolation) {
			if i := slices.IndexFunc(reasons, needsMending); i >= 0 {
				vm.ProgressOf(ctx)(vm.Step{Warning: true, Text: fmt.Sprintf("New sandboxes get %s (%s) and keep it, as a stronger back end failed\n%v", backend.Name, isolation, problem.Text(reasons[i]))})
			}
			return backend, isolation, nil
		}
		reasons = append(reasons, err)
	}
	if len(failed) > 0 {
		return failed.Choose(ctx, failed[0].Name, floor)
	}
	where, doctor := "here", "cohort doctor"
	if host := l[0].HostName(); host != "" {
		where, doctor = "on "+host, doctor+" --host "+host
	}
	return Backend{}, vm.Isolation{}, problem.New("no back end can run this sandbox %s", where).Hint("%w\n`%s` also lists the back ends below tier 4, which you must choose by name", errors.Join(reasons...), doctor)
}

func needsMending(err error) bool {
	return errors.Is(err, vm.ErrNotReady) || errors.Is(err, vm.ErrCannotBoot)
}

// AutoMayPick keeps Auto from ever dropping to a shared kernel by itself.
func AutoMayPick(isolation vm.Isolation) bool { return isolation.Tier >= vm.TierVM }

// Check probes the back end, and refuses it if it gives less than floor. One that
// has failed its self-test passes, since its next start tests it again.
func (b Backend) Check(ctx context.Context, floor vm.Tier) (vm.Isolation, error) {
	isolation, err := b.probe(ctx, floor)
	if errors.Is(err, vm.ErrCannotBoot) {
		err = nil
	}
	return isolation, err
}

func (b Backend) probe(ctx context.Context, floor vm.Tier) (vm.Isolation, error) {
	isolation, err := b.Driver.Probe(ctx)
	if (err == nil || errors.Is(err, vm.ErrCannotBoot)) && !isolation.Meets(floor) {
		err = problem.New("it gives %s here, which is below min_tier = %d", isolation, floor).Hint("`cohort doctor` says how to get more; or lower min_tier")
	}
	if err != nil {
		return isolation, fmt.Errorf("%s: %w", b.Name, err)
	}
	return isolation, nil
}
