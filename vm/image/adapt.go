package image

import (
	"bytes"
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
	"cohort/vm/link"
)

// neededFolders must be real folders, as every tier mounts on them or writes there.
var neededFolders = map[string]int64{
	"/proc": 0o555, "/sys": 0o555, "/dev": 0o755, "/run": 0o755, "/workspace": 0o755, "/tmp": 0o1777, "/var/tmp": 0o1777,
}

// caBundles are where systems keep their roots. The guest adds its CA to the first.
var caBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
}

// adapt does to a root what a container engine would at each start, and writes
// the image's settings into it.
func adapt(tree *rootfs.Tree, config v1.Config) (*link.ImageSettings, error) {
	tree.Remove("/lost+found") // the disk has its own
	for dir, mode := range neededFolders {
		if err := tree.Mkdir(dir, mode, 0, 0); err != nil {
			return nil, err
		}
	}
	uid, err := setUpUser(tree, config.User)
	if err != nil {
		return nil, err
	}
	env := slices.DeleteFunc(slices.Clone(config.Env), func(pair string) bool {
		return strings.Index(pair, "=") < 1 || strings.ContainsRune(pair, 0)
	})
	settings := &link.ImageSettings{Version: 1, Env: env, UID: uid}
	text, err := json.Marshal(settings)
	return settings, errors.Join(err, tree.WriteFile(link.ImageFile, text, 0), keepPath(tree, env), addLocalhost(tree), gatherRoots(tree))
}

// keepPath gives login shells the image's PATH back, which /etc/profile resets.
func keepPath(tree *rootfs.Tree, env []string) error {
	for _, pair := range slices.Backward(env) {
		if dirs, ok := strings.CutPrefix(pair, "PATH="); ok {
			return tree.Rewrite("/etc/profile.d/00-cohort-image.sh", fmt.Appendf(nil, "export PATH='%s'\n", strings.ReplaceAll(dirs, "'", `'\''`)))
		}
	}
	return nil
}

func addLocalhost(tree *rootfs.Tree) error {
	hosts, err := tree.ReadFile("/etc/hosts")
	if err != nil || bytes.Contains(hosts, []byte("localhost")) {
		return err
	}
	return tree.Rewrite("/etc/hosts", append([]byte("127.0.0.1\tlocalhost\n::1\tlocalhost\n"), hosts...))
}

// gatherRoots keeps programs from trusting the sandbox's CA and nothing else.
func gatherRoots(tree *rootfs.Tree) error {
	found := slices.IndexFunc(caBundles, tree.Exists)
	if found <= 0 {
		return nil
	}
	return tree.Symlink(caBundles[found], caBundles[0])
}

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
