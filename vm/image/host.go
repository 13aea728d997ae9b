package image

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"runtime"
	"strconv"
	"strings"

	"cohort/vm/problem"
)

const debianKeyring = "/usr/share/keyrings/debian-archive-keyring.gpg"

// idsNeeded covers every user and group of a Debian system, up to nobody.
const idsNeeded = 65536

// host is what decides whether the Debian image can be built here.
type host struct {
	platform string // GOOS/GOARCH
	uid      int
	user     string
	files    fs.FS // from the root down
	lookPath func(string) (string, error)
}

func thisHost() host {
	h := host{platform: runtime.GOOS + "/" + runtime.GOARCH, uid: os.Geteuid(), files: os.DirFS("/"), lookPath: exec.LookPath}
	if u, err := user.LookupId(strconv.Itoa(h.uid)); err == nil {
		h.user = u.Username
	}
	return h
}

// check says what is missing, and the command that gets it.
func (h host) check() error {
	if h.platform != "linux/amd64" && h.platform != "linux/arm64" {
		return fmt.Errorf("mmdebstrap does not run on %s", h.platform)
	}
	if missing := strings.Join(h.missingPackages(), " "); missing != "" {
		if !h.has("apt-get") {
			return fmt.Errorf("building the image needs apt and %s, and this host has no apt", missing)
		}
		return problem.New("building the image needs packages that are not installed: %s", missing).Hint("Run: sudo apt-get install %s", missing)
	}
	// Without an entry in the password file there is no name to look for.
	if h.uid == 0 || h.user == "" {
		return nil
	}
	hasUIDs, freeUID := h.subordinateIDs("etc/subuid")
	hasGIDs, freeGID := h.subordinateIDs("etc/subgid")
	if hasUIDs && hasGIDs {
		return nil
	}
	first := max(freeUID, freeGID)
	return problem.New("building the image without root needs %d ids for %s in /etc/subuid and /etc/subgid", idsNeeded, h.user).
		Hint("Run: sudo usermod --add-subuids %d-%d --add-subgids %[1]d-%d %s", first, first+idsNeeded-1, h.user)
}

func (h host) missingPackages() []string {
	var missing []string
	if !h.has("mmdebstrap") {
		missing = append(missing, "mmdebstrap")
	}
	if !h.has("mount") {
		missing = append(missing, "mount")
	}
	if h.uid != 0 && !h.has("newuidmap") {
		missing = append(missing, "uidmap")
	}
	if _, err := fs.Stat(h.files, debianKeyring[1:]); err != nil {
		missing = append(missing, "debian-archive-keyring")
	}
	return missing
}

func (h host) has(program string) bool {
	_, err := h.lookPath(program)
	return err == nil
}

// subordinateIDs reports whether a file gives the user enough ids, and the
// first id above every range in it.
func (h host) subordinateIDs(file string) (enough bool, free int) {
	free = 100000
	data, _ := fs.ReadFile(h.files, file) // a missing file gives no range
	for line := range strings.Lines(string(data)) {
		name, numbers, _ := strings.Cut(line, ":")
		var first, count int
		if _, err := fmt.Sscanf(numbers, "%d:%d", &first, &count); err == nil {
			enough = enough || name == h.user && count >= idsNeeded
			free = max(free, first+count)
		}
	}
	return enough, free
}
