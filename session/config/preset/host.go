package preset

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// commandTimeout is for one question to a package manager. Gradle is the slow one.
const commandTimeout = 90 * time.Second

var errNotInstalled = errors.New("not installed on the host")

// host is what a Learner may ask.
type host struct {
	env    []string
	image  func() (Registries, error)
	lookup func(ctx context.Context, network, name string) ([]netip.Addr, error)
}

// environWithout returns the environment less all that points into project, as
// an activated virtualenv or direnv leaves it. PATH loses only those entries.
func environWithout(project string) []string {
	project = resolve(project)
	inProject := func(path string) bool {
		return project != "" && filepath.IsAbs(path) &&
			(strings.HasPrefix(path+"/", project+"/") || strings.HasPrefix(resolve(path)+"/", project+"/"))
	}
	isSeparator := func(r rune) bool { return strings.ContainsRune(":= ", r) }
	var env []string
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		paths := filepath.SplitList(value)
		switch {
		case name == "PATH":
			paths = slices.DeleteFunc(paths, func(dir string) bool { return !filepath.IsAbs(dir) || inProject(dir) })
			env = append(env, "PATH="+strings.Join(paths, ":"))
		case name == "HOME", !slices.ContainsFunc(append(paths, strings.FieldsFunc(value, isSeparator)...), inProject):
			env = append(env, variable)
		}
	}
	return env
}

func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil && path != "" {
		return resolved
	}
	return path
}

// with returns h with more variables, and without those whose names start with prefix.
func (h host) with(prefix string, variables ...string) host {
	h.env = slices.DeleteFunc(slices.Clone(h.env), func(variable string) bool {
		return prefix != "" && strings.HasPrefix(strings.ToUpper(variable), prefix)
	})
	h.env = append(h.env, variables...)
	return h
}

// lookPath searches h's PATH, where exec.LookPath would search this process's, and then wrapperCopies.
func (h host) lookPath(program string) (string, error) {
	for _, variable := range h.env {
		if dirs, ok := strings.CutPrefix(variable, "PATH="); ok {
			for _, dir := range filepath.SplitList(dirs) {
				if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil {
					return path, nil
				}
			}
		}
	}
	if home, err := os.UserHomeDir(); err == nil {
		for _, pattern := range wrapperCopies[program] {
			if found, _ := fs.Glob(os.DirFS(home), pattern); len(found) > 0 { // The pattern is valid.
				return filepath.Join(home, found[len(found)-1]), nil
			}
		}
	}
	return "", fmt.Errorf("%s is %w", program, errNotInstalled)
}

// run starts a program in /, since package managers and their version managers
// take settings and plug-ins from the current folder and those above it.
func (h host) run(ctx context.Context, program string, args ...string) (stdout, stderr string, err error) {
	path, err := h.lookPath(program)
	if err != nil {
		return "", "", err
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	var out, errOut bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = "/", h.env, &out, &errOut
	// A shim's children must end with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	if err = cmd.Run(); err != nil {
		// Its output stays out of the error: it can hold a registry's password.
		err = fmt.Errorf("`%s %s` failed: %w", program, args[0], cmp.Or(ctx.Err(), err))
	}
	return out.String(), errOut.String(), err
}
