//go:build linux

package userns

import (
	_ "embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"unicode"

	"cohort/vm/problem"
)

// packagedProfile is the AppArmor profile that the Debian package installs. Programs that
// Cohort starts inherit it, as runsc must, unless they have one of their own.
//
//go:embed usr.bin.cohort
var packagedProfile string

// Explain replaces the failure of a helper with its cause, if that is AppArmor. Ubuntu
// makes the namespace and withholds every capability in it, so any step may be the one to fail.
func Explain(failure error) error {
	program, err := os.Executable()
	if failure == nil || err != nil || os.Geteuid() == 0 || !lacksProfile(os.DirFS("/proc")) {
		return failure
	}
	return problem.New("AppArmor gives user namespaces only to programs that have a profile").Hint("%s", profileAdvice(program))
}

func lacksProfile(proc fs.FS) bool {
	restricted, _ := fs.ReadFile(proc, "sys/kernel/apparmor_restrict_unprivileged_userns") // only Ubuntu's kernels have it
	label, _ := fs.ReadFile(proc, "self/attr/apparmor/current")                            // "unconfined", or "PROFILE (MODE)"
	return strings.TrimSpace(string(restricted)) == "1" && !strings.Contains(string(label), " (")
}

const installAsRoot = "Install Cohort's .deb, or run `sudo make install`"

// profileAdvice has the commands that give program, and no other, the packaged profile.
func profileAdvice(program string) string {
	if strings.ContainsAny(program, `"\*?[]{}`) || strings.ContainsFunc(program, unicode.IsControl) {
		return fmt.Sprintf("AppArmor would read the path %q as a pattern. %s", program, installAsRoot)
	}
	name := strings.Trim(regexp.MustCompile(`[^\w-]+`).ReplaceAllString(program, "."), ".")
	profile := strings.NewReplacer("usr.bin.cohort", name, "/usr/bin/cohort", program).Replace(packagedProfile)
	var words []string
	for line := range strings.Lines(profile) {
		if !strings.HasPrefix(line, "#") {
			words = append(words, "'"+strings.ReplaceAll(strings.TrimSpace(line), "'", `'\''`)+"'")
		}
	}
	advice := fmt.Sprintf("Run: printf '%%s\\n' %s | sudo tee /etc/apparmor.d/%s\nThen: sudo apparmor_parser -r /etc/apparmor.d/%[2]s && cohort daemon stop", strings.Join(words, " "), name)
	if !onlyRootWrites(program) {
		advice += "\nWhoever can replace that file gets the same permission, and here that is not only root.\n" + installAsRoot + ", to avoid that"
	}
	return advice
}

func onlyRootWrites(path string) bool {
	info, err := os.Lstat(path)
	if err != nil || info.Sys().(*syscall.Stat_t).Uid != 0 || info.Mode()&0o022 != 0 {
		return false
	}
	return path == "/" || onlyRootWrites(filepath.Dir(path))
}
