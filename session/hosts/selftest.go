package hosts

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"cohort/session/config"
	"cohort/session/config/preset"
	"cohort/session/home"
	"cohort/session/service"
	"cohort/vm"
	"cohort/vm/backends"
	"cohort/vm/hostfs"
	"cohort/vm/selftest"
)

// selfTestMachine is always the same, so that each test clears away what a killed one has left.
const selfTestMachine vm.ID = "self-test"

func lockSelfTest(h home.Home) (unlock func(), err error) {
	lock, err := os.OpenFile(filepath.Join(h.State, "self-test.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if taken, err := hostfs.TryLock(lock); !taken {
		lock.Close()
		return nil, cmp.Or(err, errors.New("another self-test is running"))
	}
	return func() { lock.Close() }, nil
}

// runSelfTest tests a back end with a machine of the default size and image.
func runSelfTest(ctx context.Context, backend backends.Backend) (report selftest.Report, err error) {
	driver, progress := backend.Driver, vm.ProgressOf(ctx)
	spec := vm.Spec{Resources: config.DefaultResources(), ThrowAway: true}
	remove := func() error { return driver.Remove(context.WithoutCancel(ctx), selfTestMachine) }
	if err := remove(); err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, remove()) }()
	if err := driver.Create(ctx, selfTestMachine, spec, progress); err != nil {
		return report, err
	}
	progress(vm.Step{Text: "Testing " + backend.Name})
	if keeper, ok := driver.(selftest.Keeper); ok {
		return keeper.SelfTest(ctx, selfTestMachine, spec)
	}
	return selftest.Run(ctx, driver, selfTestMachine, spec)
}

// removePrivate makes the diagnosis fit for a bug report. Only its errors hold text that is
// not Cohort's own. Those about the user's files can quote them, and so are left out.
func (d *Diagnosis) removePrivate() {
	userHome, _ := os.UserHomeDir() // Without one, there is none to hide.
	for i := range d.Backends {
		check := &d.Backends[i]
		for _, text := range []*string{&check.Reason, &check.SelfTest.VMM, &check.SelfTest.CannotBoot, &check.SelfTest.CannotSave} {
			if *text = preset.WithoutLogins(*text); len(userHome) > 1 {
				*text = strings.ReplaceAll(*text, userHome+"/", "~/")
			}
		}
	}
	if len(d.Problems) > 0 {
		d.Problems = []string{"Cohort's own files have a problem, so no guest was run\n`cohort doctor` shows it"}
	}
	d.Logout = service.Logout{} // It names the user.
}
