package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// A shell's exit statuses for a command that did not start.
const (
	statusCannotRun = 126
	statusNotFound  = 127
)

// A program is a command that is ready to start.
type program struct {
	name string
	argv []string
	env  map[string]string
	dir  string
	user account
	own  bool // as in link.Command
}

// A startFailure is reported as a shell would: a message and an exit status.
type startFailure struct {
	message string
	status  int
}

// program prepares argv, or the user's login shell if it is empty.
func (s *Services) program(argv, env []string, dir string, uid int) (program, error) {
	systemEnv := s.systemEnv.Load()
	dir, err := s.resolve(dir)
	if err != nil || systemEnv == nil {
		return program{}, errNotReady
	}
	s.uses.Add(1)
	user := lookUpAccount(uid)
	p := program{argv: argv, dir: dir, user: user, env: map[string]string{
		"HOME": user.home, "USER": user.name, "LOGNAME": user.name, "SHELL": user.shell, "PWD": dir,
		"PATH": filepath.Join(user.home, ".local/bin") + ":" + systemPath,
		"LANG": "C.UTF-8", "TERM": "xterm-256color", "COLORTERM": "truecolor",
	}}
	if err := errors.Join(p.setEnv(*systemEnv), p.setEnv(env)); err != nil {
		return program{}, err
	}
	if slices.ContainsFunc(env, func(pair string) bool { return strings.HasPrefix(pair, "PATH=") }) {
		p.env[keptPath] = p.env["PATH"]
	}
	if s.trusts.Load() {
		Etc("").addTrust(p.env, dir)
	}
	if len(argv) == 0 {
		p.name, p.argv = p.loginShell(env)
	} else {
		p.name = argv[0]
	}
	return p, nil
}

// setEnv adds variables, whose values may refer to those that were there before.
func (p program) setEnv(pairs []string) error {
	before := maps.Clone(p.env)
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || key == "" || strings.ContainsRune(pair, 0) {
			return fmt.Errorf("%q is not a valid environment variable", key)
		}
		p.env[key] = fillIn(value, before)
	}
	return nil
}

// loginShell is the account's, unless the host names another in SHELL. That one starts
// from a login shell of the usual kind, as zsh and fish read none of the profiles
// in which images and toolchains set PATH.
func (p program) loginShell(hostEnv []string) (name string, argv []string) {
	has := func(name string) bool {
		_, found := program{name: name, env: p.env, dir: p.dir}.find()
		return found
	}
	if shell := p.env["SHELL"]; slices.Contains(hostEnv, "SHELL="+shell) && filepath.Base(shell) != filepath.Base(p.user.shell) && has(shell) {
		if name = "bash"; !has(name) {
			name = "sh"
		}
		return name, []string{name, "-lc", `exec "$0" -l`, shell}
	}
	return p.user.shell, []string{"-" + filepath.Base(p.user.shell)}
}

// start runs the program in a new session. stdio is given to its user, who could
// not open /dev/stdout otherwise.
func (p program) start(c *children, stdio [3]*os.File, onTerminal bool) (*process, *startFailure) {
	if info, err := os.Stat(p.dir); err != nil || !info.IsDir() {
		return nil, &startFailure{fmt.Sprintf("cohort: cannot run %q: there is no folder %q", p.name, p.dir), statusCannotRun}
	}
	path, found := p.find()
	if !found {
		return nil, &startFailure{fmt.Sprintf("cohort: %q: command not found in the sandbox", p.name), statusNotFound}
	}
	attr := &syscall.ProcAttr{Dir: p.dir, Sys: &syscall.SysProcAttr{Setsid: true, Setctty: onTerminal, Credential: p.user.credential()}}
	for _, key := range slices.Sorted(maps.Keys(p.env)) {
		attr.Env = append(attr.Env, key+"="+p.env[key])
	}
	uid, _ := p.user.owner()
	for _, f := range stdio {
		_ = f.Chown(uid, -1) // the descriptor itself works regardless
		attr.Files = append(attr.Files, f.Fd())
	}
	child, err := c.start(path, p.argv, attr, p.own)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, &startFailure{fmt.Sprintf("cohort: cannot run %q: its interpreter is missing, or its first line ends in CRLF", p.name), statusNotFound}
	case err != nil:
		return nil, &startFailure{fmt.Sprintf("cohort: cannot run %q: %v", p.name, err), statusCannotRun}
	}
	return child, nil
}

// find is exec.LookPath for the program's own PATH and folder.
func (p program) find() (path string, found bool) {
	stat := func(path string) (fs.FileInfo, error) {
		if filepath.IsAbs(path) {
			return os.Stat(path)
		}
		return os.Stat(p.dir + "/" + path)
	}
	if strings.Contains(p.name, "/") {
		_, err := stat(p.name)
		return p.name, err == nil
	}
	for _, dir := range filepath.SplitList(p.env["PATH"]) {
		path := filepath.Join(dir, p.name)
		if info, err := stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path, true
		}
	}
	return "", false
}
