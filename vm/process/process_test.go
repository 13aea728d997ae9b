//go:build linux

package process

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"cohort/vm"
	"cohort/vm/jail"
	"cohort/vm/jail/stage"
	"cohort/vm/link"
	"cohort/vm/problem"
	"cohort/vm/vmtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSuite(t *testing.T) {
	options := vmtest.JailOptions(t)
	vmtest.Run(t, func() vm.Backend { return New(options) })
}

func TestTheSystemIsReadOnlyAndPrivateFoldersAreOutOfSight(t *testing.T) {
	s := vmtest.Boot(t, New(vmtest.JailOptions(t), "/usr/share/doc", "/etc/apt"), vmtest.Small)
	for script, want := range map[string]string{
		"test -d /usr/share/misc && ! test -e /usr/share/doc && ! test -e /etc/apt && ! test -e /.etc/apt; echo $?": "0",
		"touch /usr/bin/x 2>&1 | grep -o 'Read-only.*'":                                                             "Read-only file system",
		// The root is the user's own folder, so only Landlock refuses this.
		"mkdir /new 2>&1 | grep -o 'Permission.*'":                   "Permission denied",
		"grep -E '^(CapEff|CapAmb|NoNewPrivs)' /proc/self/status":    "CapEff:\t0000000000000000\nCapAmb:\t0000000000000000\nNoNewPrivs:\t1",
		"ls /proc/1/fd 2>&1 | grep -o 'Permission.*'":                "Permission denied",
		"cd; mkdir -p a/b; touch a/b/c; mv a/b/c a; id -un; ls a/c":  "dev\na/c",
		"git init -q .; git status -s; echo x | sort | xargs echo y": "y x",
	} {
		if got := s.Shell(script); got != want {
			t.Errorf("%s printed %q, want %q", script, got, want)
		}
	}
}

func TestOnlyTheWorkspaceAndTheHomeAreKept(t *testing.T) {
	s := vmtest.Boot(t, New(vmtest.JailOptions(t)), vmtest.Small)
	got := s.Shell(`touch kept ~/kept /etc/lost /run/lost /dev/lost /tmp/lost
		for change in 'touch /home/new' 'mv /home/dev /home/moved' 'rm /var/tmp' 'ln -P /var/tmp link' 'ln /usr/bin/env link' 'ln kept /new'; do
			if $change 2>/dev/null; then echo "$change"; fi
		done
		chmod 0 /var /home /`)
	if got != "" {
		t.Errorf("these were allowed:\n%s", got)
	}
	fork, _ := s.Fork()
	if got := fork.Shell("ls kept ~/kept /*/lost 2>/dev/null || true; stat -c %a / /home /var"); got != "/home/dev/kept\nkept\n755\n755\n755" {
		t.Errorf("the next start has %q", got)
	}
}

func TestVolumesFindRoomInTheReadOnlySystem(t *testing.T) {
	volume := t.TempDir()
	must(t, os.WriteFile(volume+"/file", []byte("kept"), 0o600))
	backend, id := New(vmtest.JailOptions(t)), vm.NewID()
	spec := vm.Spec{Resources: vmtest.Small, Volumes: []vm.Volume{{Dir: volume, At: "/usr/local/cohort-test/v"}, {Dir: volume, At: "/workspace/docs/v"}}}
	quiet := func(vm.Step) {}
	must(t, backend.Create(t.Context(), id, spec, quiet))
	defer func() { must(t, backend.Remove(t.Context(), id)) }()
	m, err := backend.Start(t.Context(), id, spec, quiet)
	must(t, err)
	defer m.Release()
	client, err := link.Connect(t.Context(), m.Dial, nil)
	must(t, err)
	defer client.Close()
	_, err = client.Setup(t.Context(), link.Setup{})
	must(t, err)

	// It leaves a symlink where the next start must make a mount point.
	outside := t.TempDir()
	must(t, os.Chmod(outside, 0o777))
	var out strings.Builder
	script := `cat /usr/local/cohort-test/v/file docs/v/file && mv docs moved && ln -s "$0" docs`
	if status, err := client.Exec(t.Context(), link.Command{Argv: []string{"sh", "-c", script, outside}, Stdout: &out, Stderr: &out}); err != nil || status != 0 || out.String() != "keptkept" {
		t.Fatalf("status %d, %v: %s", status, err, &out)
	}
	must(t, m.Kill())
	if _, err := backend.Start(t.Context(), id, spec, quiet); err == nil || !strings.Contains(problem.Text(err), "cannot mount /workspace/docs/v") {
		t.Errorf("a mount point behind the guest's symlink: %v", err)
	}
	if made, _ := filepath.Glob(outside + "/*"); len(made) > 0 {
		t.Errorf("the start made %q", made)
	}
}

func TestAnImageIsRefused(t *testing.T) {
	err := New(vmtest.JailOptions(t)).Create(t.Context(), vm.NewID(), vm.Spec{Image: "images.test/alpine"}, func(vm.Step) {})
	if err == nil || !strings.Contains(problem.Text(err), "Remove `image`") {
		t.Fatal(err)
	}
}

func TestAHomeThatIsTheRootHidesNothing(t *testing.T) {
	p, err := plan(jail.Boot{}, []string{"/", ""})
	must(t, err)
	if !slices.ContainsFunc(p.Mounts, func(m stage.Mount) bool { return m.Source == "/usr" }) {
		t.Errorf("/usr is missing from %+v", p.Mounts)
	}
}
