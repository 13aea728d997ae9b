package boot

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// ModprobePath is the name under which the kernel runs this program to load a module.
const ModprobePath = "/proc/1/exe"

func modulesDir() string {
	var system unix.Utsname
	_ = unix.Uname(&system) // it fails only for a bad pointer
	return filepath.Join("/lib/modules", unix.ByteSliceToString(system.Release[:]))
}

// standInForModprobe lets the kernel load modules on demand in an image that has no
// modprobe, or no index that modprobe can read.
func standInForModprobe() error {
	_, noProgram := os.Stat("/sbin/modprobe")
	_, noIndex := os.Stat(filepath.Join(modulesDir(), "modules.dep.bin"))
	if noProgram == nil && noIndex == nil {
		return nil
	}
	return os.WriteFile("/proc/sys/kernel/modprobe", []byte(ModprobePath), 0)
}

// Modprobe loads the modules that have a name or an alias, after those that they need.
func Modprobe(wanted string) error {
	dir := modulesDir()
	aliases, err1 := os.ReadFile(filepath.Join(dir, "modules.alias"))
	dependencies, err2 := os.ReadFile(filepath.Join(dir, "modules.dep"))
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	// The kernel makes no difference between these two characters.
	same := strings.NewReplacer("-", "_").Replace
	names := []string{same(wanted)}
	for line := range strings.Lines(string(aliases)) {
		if words := strings.Fields(line); len(words) == 3 {
			if match, _ := path.Match(same(words[1]), names[0]); match {
				names = append(names, same(words[2]))
			}
		}
	}
	err := fmt.Errorf("there is no module %s", wanted)
	for line := range strings.Lines(string(dependencies)) {
		module, needs, _ := strings.Cut(line, ":")
		if !slices.Contains(names, same(strings.TrimSuffix(path.Base(module), ".ko"))) {
			continue
		}
		for _, file := range slices.Backward(append([]string{module}, strings.Fields(needs)...)) {
			if err = loadModule(filepath.Join(dir, file)); err != nil {
				break
			}
		}
	}
	return err
}
