package image

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cohort/vm/image/rootfs"
	"cohort/vm/lazy"
)

var accountName = lazy.Compile(`^[A-Za-z_][\w.-]{0,31}$`)

// The fields of a line in /etc/passwd. /etc/group has its name and id in the same places.
const (
	fieldName = iota
	_
	fieldID
	fieldGroup
	_
	fieldHome
	fieldShell
	passwdFields
)

// An idTable is /etc/passwd or /etc/group.
type idTable [][]string

func readIDs(tree *rootfs.Tree, name string) (idTable, error) {
	text, err := tree.ReadFile(name)
	var rows idTable
	for line := range strings.Lines(string(text)) {
		rows = append(rows, strings.Split(strings.TrimRight(line, "\r\n"), ":"))
	}
	return rows, err
}

// id returns the number that a name or a number stands for.
func (t idTable) id(name string) (id int, ok bool) {
	if row := t.find(fieldName, name); row != nil {
		name = row[fieldID]
	}
	number, err := strconv.ParseUint(name, 10, 31)
	return int(number), err == nil
}

func (t idTable) find(field int, value string) []string {
	for _, row := range t {
		if len(row) > fieldGroup && row[field] == value {
			return row
		}
	}
	return nil
}

func (t idTable) text() []byte {
	var text []byte
	for _, row := range t {
		text = append(append(text, strings.Join(row, ":")...), '\n')
	}
	return text
}

// setUpUser makes an account of the image's USER, which is a name or a number with
// an optional group. Panes need what a service does not: a name, a home and a shell.
func setUpUser(tree *rootfs.Tree, spec string) (uid int, err error) {
	users, err1 := readIDs(tree, "/etc/passwd")
	groups, err2 := readIDs(tree, "/etc/group")
	if err := errors.Join(err1, err2); err != nil {
		return 0, err
	}
	users = slices.DeleteFunc(users, func(row []string) bool { return len(row) != passwdFields })
	if users.find(fieldID, "0") == nil {
		users = append(users, []string{"root", "x", "0", "0", "", "/root", ""})
	}
	name, group, _ := strings.Cut(spec, ":")
	uid, ok := users.id(cmp.Or(name, "0"))
	if !ok {
		return 0, fmt.Errorf("its user %.60q is not in its /etc/passwd", name)
	}
	account := users.find(fieldID, strconv.Itoa(uid))
	if account == nil {
		name = fmt.Sprint("user", uid)
		account = []string{name, "x", strconv.Itoa(uid), "0", "", "/home/" + name, ""}
		users = append(users, account)
	}
	gid, ok := groups.id(cmp.Or(group, account[fieldGroup]))
	if !ok {
		return 0, fmt.Errorf("its group %.60q is not in its /etc/group", cmp.Or(group, account[fieldGroup]))
	}
	account[fieldGroup], account[fieldShell] = strconv.Itoa(gid), loginShell(tree, account[fieldShell])
	if home := account[fieldHome]; !tree.Exists(home) {
		err = tree.Mkdir(home, 0o755, uid, gid)
	}
	return uid, errors.Join(err, tree.Rewrite("/etc/passwd", users.text()))
}

func loginShell(tree *rootfs.Tree, own string) string {
	for _, shell := range []string{own, "/bin/bash", "/bin/sh", "/busybox/sh"} {
		if name := path.Base(shell); shell != "" && name != "nologin" && name != "false" && tree.Exists(shell) {
			return shell
		}
	}
	return "/bin/sh"
}

// developmentUser returns the user that the image's Dev Container label names, or "".
func developmentUser(config v1.Config) string {
	var entries []struct{ RemoteUser, ContainerUser string }
	label := strings.TrimSpace(config.Labels["devcontainer.metadata"])
	if strings.HasPrefix(label, "{") {
		label = "[" + label + "]"
	}
	_ = json.Unmarshal([]byte(label), &entries) // Most images have no such label.
	var remote, container string
	for _, entry := range entries {
		remote, container = cmp.Or(entry.RemoteUser, remote), cmp.Or(entry.ContainerUser, container)
	}
	return cmp.Or(remote, container)
}

// addAccount gives an image a user that it lacks, as the Dev Container tools
// would: with a group of its own, and the right to use sudo if that is installed.
func addAccount(tree *rootfs.Tree, name string) error {
	users, err1 := readIDs(tree, "/etc/passwd")
	groups, err2 := readIDs(tree, "/etc/group")
	if _, known := users.id(name); known || name == "root" || !accountName().MatchString(name) || err1 != nil || err2 != nil {
		return errors.Join(err1, err2)
	}
	taken := map[string]bool{}
	for _, row := range slices.Concat(users, groups) {
		taken[row[min(fieldID, len(row)-1)]] = true
	}
	number := 1000
	for taken[strconv.Itoa(number)] {
		number++
	}
	id, gid := strconv.Itoa(number), strconv.Itoa(number)
	if group := groups.find(fieldName, name); group != nil {
		gid = group[fieldID]
	} else {
		groups = append(groups, []string{name, "x", gid, ""})
	}
	// With "*" in place of "x", sudo wants no line in /etc/shadow.
	users = append(users, []string{name, "*", id, gid, "", "/home/" + name, ""})
	return errors.Join(tree.Rewrite("/etc/passwd", users.text()), tree.Rewrite("/etc/group", groups.text()),
		tree.WriteFile("/etc/sudoers.d/cohort-user", []byte(name+" ALL=(ALL:ALL) NOPASSWD: ALL\n"), 0))
}
