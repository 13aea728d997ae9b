package buildstep

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"cohort/vm/guest/procfs"
)

// forPanes are the variables that the guest gives every program, and a builder none.
var forPanes = []string{"USER", "LOGNAME", "SHELL", "PWD", "LANG", "TERM", "COLORTERM"}

func (r Run) do() error {
	user, err := lookUp(cmp.Or(r.User, "0"))
	if err != nil {
		return err
	}
	for _, name := range forPanes {
		_ = os.Unsetenv(name) // It cannot fail on Linux.
	}
	// The guest has added its CA to some of the step's own, so it has the last word on all but these.
	_ = os.Setenv("HOME", user.home)
	for _, pair := range r.Env {
		if name, value, _ := strings.Cut(pair, "="); name == "HOME" || slices.Contains(forPanes, name) {
			err = errors.Join(err, os.Setenv(name, value))
		}
	}
	if r.Script != "" {
		r.Argv = []string{Folder + "/script"}
		err = errors.Join(err, os.WriteFile(r.Argv[0], []byte(r.Script), 0o755))
	}
	if err := errors.Join(err, restoreCA(), os.MkdirAll(r.Dir, 0o755), os.Chdir(r.Dir)); err != nil {
		return err
	}
	_ = os.Stdout.Chown(user.uid, -1) // so that it can open /dev/stdout
	_ = os.Stderr.Chown(user.uid, -1)
	cmd := exec.Command(r.Argv[0], r.Argv[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(user.uid), Gid: uint32(user.gid), Groups: user.groups}}
	before := procfs.Processes()
	err = cmd.Run()
	endOrphans(before)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
			os.Exit(128 + int(status.Signal()))
		}
		os.Exit(exit.ExitCode())
	}
	return err
}

// endOrphans ends the servers that a step has started, which would write while later
// steps run. They have become children of the guest, and are not among the processes from before.
func endOrphans(before []int) {
	for {
		orphans := slices.DeleteFunc(procfs.ChildrenByParent()[1], func(pid int) bool { return slices.Contains(before, pid) })
		if len(orphans) == 0 {
			return
		}
		for _, pid := range orphans {
			_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended.
		}
		time.Sleep(5 * time.Millisecond)
	}
}

type account struct {
	uid, gid int
	groups   []uint32
	home     string
}

// lookUp reads USER or USER:GROUP, each a name or a number, as the image's files have them now.
func lookUp(spec string) (account, error) {
	const name, id, group, members, home = 0, 2, 3, 3, 5
	user, ownGroup, _ := strings.Cut(spec, ":")
	users, groups := readTable("/etc/passwd", 7), readTable("/etc/group", 4)
	row := []string{name: "", id: strings.Replace(user, "root", "0", 1), group: "0", home: "/"}
	if i := slices.IndexFunc(users, func(row []string) bool { return row[name] == user || row[id] == user }); i >= 0 {
		row = users[i]
	}
	a, gid := account{home: row[home]}, cmp.Or(ownGroup, row[group])
	for _, g := range groups {
		if g[name] == ownGroup {
			gid = g[id]
		}
		if extra, err := strconv.ParseUint(g[id], 10, 32); err == nil && ownGroup == "" && row[name] != "" && slices.Contains(strings.Split(g[members], ","), row[name]) {
			a.groups = append(a.groups, uint32(extra))
		}
	}
	var err error
	if a.uid, err = strconv.Atoi(row[id]); err != nil {
		return a, fmt.Errorf("the user %.60q is not in /etc/passwd", user)
	} else if a.gid, err = strconv.Atoi(strings.Replace(gid, "root", "0", 1)); err != nil {
		return a, fmt.Errorf("the group %.60q is not in /etc/group", gid)
	}
	return a, nil
}

func readTable(path string, fields int) (rows [][]string) {
	text, _ := os.ReadFile(path) // An image may have none.
	for line := range strings.Lines(string(text)) {
		if row := strings.Split(strings.TrimSpace(line), ":"); len(row) == fields {
			rows = append(rows, row)
		}
	}
	return rows
}
