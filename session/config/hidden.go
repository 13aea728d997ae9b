package config

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"cohort/session/config/tomlfile"
	"cohort/vm/fault"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

// CheckHostPaths refuses a cohort.toml in dir that would read one of the user's
// hidden folders. What trusted asks for already passes, so that the project
// still opens; Merge leaves it out.
func (m Manifest) CheckHostPaths(dir string, trusted Manifest) error {
	p, old := m.project, trusted.project
	for i, mount := range p.Mounts {
		if err := checkMount(dir, mount); err != nil && !slices.Contains(old.Mounts, mount) {
			return p.file.Errorf(tomlfile.Key("mount", i, "path"), "%w", err)
		}
	}
	if err := checkImage(dir, p.Sandbox.Image); err != nil && p.Sandbox.Image != old.Sandbox.Image {
		return p.file.Errorf("sandbox.image", "%w", err)
	}
	return nil
}

func checkMount(dir string, mount Mount) error {
	if why := whyHidden(dir, hostPath(dir, mount.Path)); why != "" {
		return problem.New("a project cannot mount %.200q: %s", mount.Path, why).Hint("If you mean to share it, move the [[mount]] to your own %s", UserFile)
	}
	return nil
}

func checkImage(dir, image string) error {
	if !localImage().MatchString(image) {
		if strings.Contains(image, " ") { // The cache names other projects' images so.
			return problem.New("%.200q is not an image's name", image).Hint("Write it as for `docker pull`, or start a path with ./")
		}
		return nil
	}
	if why := whyHidden(dir, hostPath(dir, image)); why != "" {
		return problem.New("a project cannot use the image %.200q: %s", image, why).Hint("Keep the image elsewhere, or name it in your own %s", UserFile)
	}
	return nil
}

// whyHidden says why path is closed to the project in dir, or returns "".
func whyHidden(dir, path string) string {
	if _, err := filepath.EvalSymlinks(path); err != nil {
		if _, err := os.Stat(path); err == nil { // The kernel follows longer chains.
			return "its symlinks cannot be followed to their end"
		}
	}
	path = hostfs.FollowLinks(path)
	if _, own := under(dir, path); own || fault.Weak("hidden-mount") {
		return ""
	}
	for _, home := range homeFolders() {
		if _, holds := under(path, home); holds {
			return "it holds your home folder, hidden folders included"
		}
		if rest, ok := under(home, path); ok && strings.Contains("/"+rest, "/.") {
			return fmt.Sprintf("%.200q is hidden in your home folder, where keys and logins are kept", "~/"+rest)
		}
		for _, place := range privatePlaces(home) {
			target := hostfs.FollowLinks(place)
			_, inside := under(target, path)
			if _, holds := under(path, target); inside || holds {
				return fmt.Sprintf("it reaches %.200q, where keys and logins may be kept", place)
			}
		}
	}
	return ""
}

// homeFolders lists the real paths of $HOME and of the account's own home.
func homeFolders() (homes []string) {
	named := []string{os.Getenv("HOME")}
	if account, err := user.Current(); err == nil {
		named = append(named, account.HomeDir)
	}
	for _, home := range slices.Compact(named) {
		if home == "" {
			continue
		}
		if homes = append(homes, hostfs.FollowLinks(home)); runtime.GOOS == "darwin" {
			homes = append(homes, filepath.Join("/System/Volumes/Data", hostfs.FollowLinks(home))) // the same folder, by no symlink
		}
	}
	return homes
}

// privatePlaces lists what counts as hidden although its real path has no dot:
// where programs keep settings, and where hidden symlinks lead, as to ~/dotfiles.
func privatePlaces(home string) []string {
	places := []string{"/proc", filepath.Join(home, "snap")}
	if runtime.GOOS == "darwin" {
		places = []string{filepath.Join(home, "Library")}
	}
	for _, name := range []string{"XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"} {
		if place := os.Getenv(name); filepath.IsAbs(place) {
			places = append(places, place)
		}
	}
	for _, folder := range []string{home, filepath.Join(home, ".config")} {
		entries, _ := os.ReadDir(folder) // It need not exist.
		for _, entry := range entries {
			if entry.Type() == os.ModeSymlink && (folder != home || entry.Name()[0] == '.') {
				places = append(places, filepath.Join(folder, entry.Name()))
			}
		}
	}
	return places
}

// under returns the rest of path, if that is dir or lies in it. It also compares
// the folders themselves, which letter case or a bind mount can give other names.
func under(dir, path string) (rest string, ok bool) {
	wanted, _ := os.Stat(dir) // SameFile is false for nil.
	for above := path; ; above = filepath.Dir(above) {
		if info, _ := os.Stat(above); above == dir || os.SameFile(wanted, info) {
			return strings.TrimPrefix(path[len(above):], "/"), true
		} else if above == filepath.Dir(above) {
			return "", false
		}
	}
}
