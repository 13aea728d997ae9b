package ocishim

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"cohort/vm/problem"
)

const (
	// Program is where any user can run the guest program.
	Program = "/run/cohort-guest"
	// Command and CleanUpCommand are its first argument for Run and for CleanUp.
	Command        = "runtime"
	CleanUpCommand = "runtime-clean-up"

	script = "#!/bin/sh\n# Makes containers trust the sandbox's CA, and then runs the real runtime.\n" +
		"exec " + Program + " " + Command + " \"${0##*/}\" \"$@\"\n"

	aptSettings  = "/etc/cohort/containers/apt.conf"
	wgetSettings = "/etc/cohort/containers/wgetrc"
)

// Scripts are the stand-ins. docker and BuildKit find the first on their PATH.
var Scripts = map[string]string{"/usr/local/sbin/runc": script, "/etc/cohort/containers/runc": script, "/etc/cohort/containers/crun": script}

// Settings are the other files that the stand-ins need, by path.
var Settings = map[string]string{
	"/etc/containers/containers.conf.d/40-cohort-trust.conf": "[engine.runtimes]\n" +
		"crun = [\"/etc/cohort/containers/crun\"]\nrunc = [\"/etc/cohort/containers/runc\"]\n",
	aptSettings:  "Acquire::https::CAInfo \"" + inside + bundle + "\";\n",
	wgetSettings: "ca_certificate = " + inside + bundle + "\n",
}

// Run turns into the runtime of that name. It returns only if there is none.
func Run(name string, args []string) error {
	runtime := find(name)
	if runtime == "" && name == "crun" { // podman prefers crun, and takes the stand-in for it
		runtime = find("runc")
	}
	if runtime == "" {
		return problem.New("%s is not installed", name).Hint("Add it to `packages` in cohort.toml")
	}
	// The container is of use without the CA, and the runtime reports a bad config.json.
	if err := system("").prepare(runtime, args); err != nil && !errors.Is(err, fs.ErrNotExist) {
		fmt.Fprintln(os.Stderr, "cohort: this container may not trust the sandbox's CA:", err)
	}
	return syscall.Exec(runtime, append([]string{runtime}, args...), os.Environ())
}

// find returns the first such program that is no stand-in. An engine may pass no PATH.
func find(name string) string {
	for _, dir := range filepath.SplitList(os.Getenv("PATH") + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin") {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil && filepath.IsAbs(path) && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			if info.Size() > 4096 {
				return path
			} else if text, _ := os.ReadFile(path); !bytes.Contains(text, []byte(Program)) {
				return path
			}
		}
	}
	return ""
}

// prepare edits the file from which the runtime, given args, will start a process.
func (s system) prepare(runtime string, args []string) error {
	at := slices.IndexFunc(args, func(arg string) bool { return arg == "create" || arg == "run" || arg == "exec" })
	switch {
	case at < 0:
		return nil
	case args[at] != "exec":
		dir := option(args[at:], "--bundle", "-b")
		return editJSON(filepath.Join(dir, "config.json"), func(config object) error { return s.editConfig(config, dir) })
	}
	// The engine makes this process from its own record, which lacks the variables.
	if file := option(args[at:], "--process", "-p"); file != "" && hasMounts(runtime, args[:at], args[len(args)-1]) {
		return editJSON(file, func(process object) error { s.addVariables(process); return nil })
	}
	return nil
}

// hasMounts tells whether a running container got the files that the variables name.
func hasMounts(runtime string, options []string, id string) bool {
	var state struct{ Bundle string }
	out, err := exec.Command(runtime, slices.Concat(options, []string{"state", id})...).Output()
	if err != nil || json.Unmarshal(out, &state) != nil {
		return false
	}
	config, _ := os.ReadFile(filepath.Join(state.Bundle, "config.json"))
	return bytes.Contains(config, []byte(inside))
}

func option(args []string, names ...string) string {
	for i, arg := range args {
		if name, value, joined := strings.Cut(arg, "="); slices.Contains(names, name) {
			if !joined && i+1 < len(args) {
				return args[i+1]
			}
			return value
		}
	}
	return ""
}
