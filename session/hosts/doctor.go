package hosts

import (
	"context"
	"errors"
	"os"

	"cohort/session/config"
	"cohort/session/home"
	"cohort/session/service"
	"cohort/vm"
	"cohort/vm/backends"
	"cohort/vm/problem"
	"cohort/vm/remote"
	"cohort/vm/selftest"
	"cohort/vm/vmm"
)

// Diagnosis says what this host can run.
type Diagnosis struct {
	Backends []BackendCheck `json:"backends"`
	// Auto is the back end that `backend = "auto"` picks; empty if none works.
	Auto string `json:"auto"`
	// Problems keep every sandbox from starting. Later lines are the way out.
	Problems []string `json:"problems"`
	// System describes the kernel and the CPU, after a self-test.
	System string `json:"system,omitempty"`
	// Logout is the zero one without systemd.
	Logout service.Logout `json:"logout,omitzero"`
	// Role is the manifest of the rights that a cluster's user needs.
	Role string `json:"role,omitempty"`
}

// BackendCheck is the result of probing one back end.
type BackendCheck struct {
	Name  string `json:"name"`
	Works bool   `json:"works"`
	vm.Isolation
	// Reason says why it does not work and, on later lines, how to get it.
	Reason string `json:"reason,omitempty"`
	// Caveat says how far the back end is known to work on any host.
	Caveat string `json:"caveat,omitempty"`
	// SelfTest is the latest with today's kernel, CPU and VMM, if there is one.
	SelfTest selftest.Report `json:"self_test,omitzero"`
}

// Diagnose probes the host. It needs no daemon, so it works when that does not.
// With selfTest it also runs a guest on each back end, and leaves out what is private.
func Diagnose(ctx context.Context, h home.Home, selfTest bool) (Diagnosis, error) {
	all, err := Local(h)
	if err != nil {
		return Diagnosis{}, err
	}
	diagnosis := Diagnosis{Problems: []string{}}
	if unit, err := service.For(h); err == nil {
		diagnosis.Logout = unit.AtLogout(ctx)
	}
	_, userErr := config.LoadUser(h.Config)
	_, grantsErr := config.LoadGrants(h.Config)
	for _, err := range []error{h.Create(), checkGuest(), userErr, grantsErr} {
		if err != nil {
			diagnosis.Problems = append(diagnosis.Problems, problem.Text(err))
		}
	}
	if selfTest && len(diagnosis.Problems) == 0 {
		unlock, err := lockSelfTest(h)
		if err != nil {
			return diagnosis, err
		}
		defer unlock()
	}
	for _, backend := range all {
		check := checkBackend(ctx, backend, selfTest && len(diagnosis.Problems) == 0)
		if check.Works && diagnosis.Auto == "" && backends.AutoMayPick(check.Isolation) {
			diagnosis.Auto = check.Name
		}
		diagnosis.Backends = append(diagnosis.Backends, check)
	}
	if selfTest {
		diagnosis.System = vmm.DescribeHost()
		diagnosis.removePrivate()
	}
	return diagnosis, ctx.Err()
}

func checkBackend(ctx context.Context, backend backends.Backend, selfTest bool) BackendCheck {
	check := BackendCheck{Name: backend.Name, Caveat: backend.Caveat}
	var err error
	check.Isolation, err = backend.Driver.Probe(ctx)
	if selfTest && (err == nil || errors.Is(err, vm.ErrCannotBoot)) {
		if check.SelfTest, err = runSelfTest(ctx, backend); err == nil && check.SelfTest.CannotBoot != "" {
			err = errors.New(check.SelfTest.CannotBoot)
		}
	} else if keeper, ok := backend.Driver.(selftest.Keeper); ok && err == nil {
		check.SelfTest = keeper.LastSelfTest(ctx)
	}
	check.Works, check.Reason = err == nil, problem.Text(err)
	return check
}

func checkGuest() error {
	path, err := guestBinary()
	if err == nil {
		_, err = os.Stat(path)
	}
	if errors.Is(err, os.ErrNotExist) {
		return problem.New("%s is missing", path).Hint("cohort and cohort-guest are installed side by side. `make build` makes both")
	}
	return err
}

// DiagnoseRemote returns what `cohort doctor` prints on a host. It needs no daemon.
func DiagnoseRemote(ctx context.Context, name string, flags ...string) (report string, healthy bool, err error) {
	if err := remote.CheckName(name); err != nil {
		return "", false, err
	}
	host := remote.NewHost(ctx, remote.Options{Name: name})
	defer host.Close()
	return host.Doctor(ctx, flags...)
}
