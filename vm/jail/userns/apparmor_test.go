//go:build linux

package userns

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

func TestOnlyAProgramWithoutAProfileIsToldToGetOne(t *testing.T) {
	for _, c := range []struct {
		restricted, label string
		lacks             bool
	}{
		{"1\n", "unconfined\n", true},
		{"1\n", "usr.bin.cohort (unconfined)\n", false},
		{"0\n", "unconfined\n", false},
		{"", "unconfined\n", false},
	} {
		proc := fstest.MapFS{
			"sys/kernel/apparmor_restrict_unprivileged_userns": {Data: []byte(c.restricted)},
			"self/attr/apparmor/current":                       {Data: []byte(c.label)},
		}
		if lacksProfile(proc) != c.lacks {
			t.Errorf("not %+v", c)
		}
	}
}

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// realParser returns the command that compiles a profile and does not load it. On a host
// whose AppArmor is older than version 4, that is Debian 13's.
func realParser(t *testing.T) string {
	const flags = " --skip-kernel-load --skip-cache --config-file=/dev/null --dump=rule-exprs --kernel-features=$base/abi/4.0 --base=$base"
	if _, err := os.Stat("/etc/apparmor.d/abi/4.0"); err == nil {
		return "/sbin/apparmor_parser" + strings.ReplaceAll(flags, "$base", "/etc/apparmor.d")
	}
	if keys, _ := filepath.Glob("/usr/share/keyrings/debian-archive-trixie-*"); len(keys) == 0 {
		t.Skip("this host has neither AppArmor 4 nor the keys to download Debian 13's")
	}
	root := t.TempDir()
	shell(t, root, `(cd / && mmdebstrap --quiet --variant=extract --include=apparmor --format=tar trixie -) >root.tar
		tar -xf root.tar ./usr ./etc; for f in $(find etc -name '*.dpkg-new'); do mv $f ${f%.*}; done`)
	loader, _ := filepath.Glob(root + "/usr/lib/*-linux-gnu/ld-linux-*")
	if len(loader) == 0 {
		t.Fatal("the parser's C library is missing")
	}
	return loader[0] + " --library-path " + filepath.Dir(loader[0]) + " " + root + "/usr/sbin/apparmor_parser" + strings.ReplaceAll(flags, "$base", root+"/etc/apparmor.d")
}

func TestTheRealParserTakesEachProfile(t *testing.T) {
	parser := realParser(t)
	expect := func(out, program string) {
		t.Helper()
		// The parser shows the expression that it makes of the path.
		if literal := strings.NewReplacer(".", `\.`, "+", `\+`, "(", `\(`, ")", `\)`, "$", `\$`).Replace(program); !strings.Contains(out, "aare: "+program+"   ->   "+literal+"\n") {
			t.Errorf("the profile is not for %s alone:\n%s", program, out)
		}
	}
	expect(shell(t, ".", parser+" usr.bin.cohort"), "/usr/bin/cohort")
	shell(t, ".", "if sed s/userns,/userms,/ usr.bin.cohort | "+parser+"; then exit 1; fi")

	for _, program := range []string{"/usr/local/bin/cohort", "/home/o'neil@corp.example/my tools, (c++) $1 #é/cohort"} {
		advice, _, _ := strings.Cut(profileAdvice(program), " && cohort daemon stop")
		script := strings.NewReplacer("Run: ", "", "Then: ", "", "sudo tee", "tee", "sudo apparmor_parser", parser, "/etc/apparmor.d/", "./").Replace(advice)
		expect(shell(t, t.TempDir(), script), program)
	}

	permit, err := filepath.Abs("../../../.ci/permit")
	if err == nil {
		permit, err = filepath.EvalSymlinks(permit)
	}
	if err != nil {
		t.Fatal(err)
	}
	expect(shell(t, ".", "'"+permit+"' --profile | "+parser), permit)
}

func TestAdviceSaysWhatAPathGivesAway(t *testing.T) {
	for program, want := range map[string]string{t.TempDir(): "not only root", "/opt/*/cohort": "as a pattern", "/a\"\n/cohort": "as a pattern"} {
		if advice := profileAdvice(program); !strings.Contains(advice, want) || want == "as a pattern" && strings.Contains(advice, "tee") {
			t.Errorf("%q: %s", program, advice)
		}
	}
	if advice := profileAdvice("/usr/bin"); strings.Contains(advice, "not only root") {
		t.Error(advice)
	}
}
