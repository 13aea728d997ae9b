package test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cohort/test/rig"
	"cohort/vm"
	"cohort/vm/vmm"
)

// onPretendHost runs cohort as an ordinary user, after mounts that only it and its daemon see.
func onPretendHost(u *rig.User, mounts string, args ...string) string {
	u.T.Helper()
	if u.Account == nil {
		u.T.Skip("pretending to be another host takes root")
	}
	script := fmt.Sprintf(`%s; exec setpriv --reuid %d --regid %d --clear-groups cohort "$@"`, mounts, u.Account.Uid, u.Account.Gid)
	cmd := u.Command("unshare", append([]string{"--mount", "sh", "-ec", script, "sh"}, args...)...)
	cmd.SysProcAttr = nil
	out, err := cmd.CombinedOutput()
	if err != nil {
		u.T.Fatalf("%v\n%s", err, out)
	}
	return string(out)
}

func TestDoctorNamesAppArmor(t *testing.T) {
	t.Parallel()
	u := rig.NewOrdinaryUser(t)
	// With a part of /proc covered, the kernel refuses a helper's mounts, as Ubuntu's does.
	report := onPretendHost(u, `cp /proc/sys/kernel/random/boot_id .; mount -t tmpfs tmpfs /proc/sys/kernel
		mkdir /proc/sys/kernel/random; cp boot_id /proc/sys/kernel/random; echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
		[ ! -e /proc/$$/attr/apparmor ] || mount -t tmpfs tmpfs /proc/$$/attr`, "doctor")
	_, process, _ := strings.Cut(report, "✗ process")
	rig.Contains(t, process, "AppArmor", `"`+filepath.Join(rig.Bin(t), "cohort")+`" flags=(unconfined)`, "sudo apparmor_parser -r", "not only root")
	rig.Equal(t, "commands for tier 1", strings.Count(process, "sudo tee"), 1)
}

func TestTierOneRunsWhereSysIsReadOnly(t *testing.T) {
	t.Parallel()
	rig.Contains(t, onPretendHost(rig.NewOrdinaryUser(t), "mount -o remount,bind,ro /sys", "doctor"), "works: T1")
}

func TestAUserWhoLacksTheKVMGroupIsTold(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/dev/kvm"); err != nil {
		t.Skip("there is no /dev/kvm to cover")
	}
	u := rig.NewOrdinaryUser(t)
	onPretendHost(u, `sed 's/^flags.*/& vmx/' /proc/cpuinfo >cpuinfo; mount --bind cpuinfo /proc/cpuinfo
		install -m 660 -g 54321 /dev/null kvm; mount --bind kvm /dev/kvm
		echo kvm:x:54321: >group; mount --bind group /etc/group`, "ls")
	project := u.Project("app", "cohort.toml", "[sandbox]\nmemory = \"256MiB\"\n")
	for _, which := range []string{"a new sandbox", "one that runs"} {
		said := u.Try("up", project, "--yes").Stderr
		if strings.Count(said, "you are not in the group kvm") != 1 || !strings.Contains(said, "sudo usermod -aG kvm $USER") {
			t.Errorf("up said of %s:\n%s", which, said)
		}
	}

	rig.Must(t, os.WriteFile(filepath.Join(u.Dir, "group"), []byte("kvm:x:54321:nobody\n"), 0))
	term := u.Terminal(120, 30)
	term.Line("cohort " + project)
	term.Wait("you joined the group kvm", "cohort daemon stop")
	term.Keys("C-b", "G")
	term.Wait("Cannot move to gVisor", "within reach")
}

func TestOneKeyMovesToGVisor(t *testing.T) {
	t.Parallel()
	if err := vmm.CheckKVM(); err == nil || errors.Is(err, vm.ErrNotReady) {
		t.Skip("this host has KVM")
	}
	u := rig.NewUser(t)
	u.Write(filepath.Join(u.Home, "config.toml"), "agent = \"shell\"\n[sandbox]\nmemory = \"512MiB\"\n")
	api, web := u.Project("api", "file", "the host's\n"), u.Project("web")
	u.Run("up", web)
	u.Run("up", api)
	u.Sh("api", "echo work >file; echo note >~/note")
	term := u.Terminal(160, 40)
	term.Line("cohort " + api)
	term.Wait("Press ^b G", "dev@api")
	term.Keys("C-b", "G")
	term.Wait("You lose: the VM", "y move")
	if strings.Contains(term.Screen(), "destroy") {
		t.Errorf("work could be destroyed:\n%s", term.Screen())
	}
	term.Keys("y")
	term.Wait("@api-2:")
	rig.Equal(t, "the old sandbox's work", u.Sh("api", "cat file ~/note"), "work\nnote")
	term.Keys("C-b", "d")

	u.Run("daemon", "stop")
	rig.Contains(t, u.Run("up", api), "api-2")
	term.Line("clear; cohort " + web)
	term.Wait("dev@web")
	if strings.Contains(term.Screen(), "Press ^b G") {
		t.Errorf("the offer came again:\n%s", term.Screen())
	}
	term.Keys("C-b", "G")
	term.Wait("move and destroy")
	term.Keys("r")
	term.Wait("root@web:")
	u.Run("up", u.Project("next"))
	backends := map[string]string{}
	for name, sandbox := range u.Sandboxes() {
		backends[name] = sandbox.Backend
	}
	rig.Equal(t, "the back ends", backends, map[string]string{"api": "qemu", "api-2": "gvisor", "web": "gvisor", "next": "gvisor"})
}
