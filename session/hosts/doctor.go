package hosts

import (
	"context"
	"errors"
	"os"
	"runtime"

	"cohort/session/config"
	"cohort/session/home"
	"cohort/session/service"
	"cohort/vm"
	"cohort/vm/backends"
	"cohort/vm/problem"
	"cohort/vm/remote"
)

// Diagnosis says what this host can run.
type Diagnosis struct {
	Backends []BackendCheck `json:"backends"`
	// Auto is the back end that `backend = "auto"` picks; empty if none works.
	Auto string `json:"auto"`
	// Problems keep every sandbox from starting. Later lines are the way out.
	Problems []string `json:"problems"`
	// Logout is the zero one without systemd.
	Logout service.Logout `json:"logout,omitzero"`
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
}

// Diagnose probes the host. It needs no daemon, so it works when that does not.
func Diagnose(ctx context.Context, h home.Home) (Diagnosis, error) {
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
	if len(all) == 0 {
		diagnosis.Problems = append(diagnosis.Problems, problem.Text(backends.ErrNotLinux))
	}
	for _, backend := range all {
		isolation, err := backend.Driver.Probe(ctx)
		check := BackendCheck{Name: backend.Name, Works: err == nil, Isolation: isolation, Caveat: backend.Caveat}
		if err != nil {
			check.Reason = problem.Text(err)
		} else if diagnosis.Auto == "" && backends.AutoMayPick(isolation) {
			diagnosis.Auto = check.Name
		}
		diagnosis.Backends = append(diagnosis.Backends, check)
	}
	return diagnosis, nil
}

func checkGuest() error {
	if runtime.GOOS != "linux" {
		return nil // Nothing here would run it.
	}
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
func DiagnoseRemote(ctx context.Context, name string, asJSON bool) (report string, healthy bool, err error) {
	if err := remote.CheckName(name); err != nil {
		return "", false, err
	}
	host := remote.NewHost(ctx, remote.Options{Name: name})
	defer host.Close()
	return host.Doctor(ctx, asJSON)
}
