package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"cohort/vm"
)

// DefaultName is what people call the default image.
const DefaultName = "debian"

// Entry is one image in the cache.
type Entry struct {
	// Name is DefaultName, a reference or a path; or the folder's, if that is damaged.
	Name    string    `json:"name"`
	ID      string    `json:"id"`
	Bytes   int64     `json:"bytes"` // of its root; kernels are shared
	Created time.Time `json:"created"`
	// User is set if it replaces the image's own.
	User string `json:"user,omitempty"`
	// Current says whether a new sandbox would get this version of it.
	Current bool `json:"current"`

	Dir string `json:"dir"`
}

// List returns the images that this user may read, by name and newest first.
func (c *Cache) List() []Entry {
	var entries []Entry
	current, _ := c.cachedDefault()
	for _, dir := range c.folders() {
		img, err := Open(dir)
		if errors.Is(err, fs.ErrPermission) {
			continue
		} else if err != nil {
			entries = append(entries, Entry{Name: filepath.Base(dir), Dir: dir})
			continue
		}
		entry := Entry{
			Name: cmp.Or(img.stored.Source, DefaultName), ID: img.ID, Bytes: img.stored.Layers[0].Size, Created: img.created,
			User: img.stored.User, Current: img.Dir == current.Dir, Dir: dir,
		}
		if p := (pull{cache: c, origin: img.stored.origin()}); p.source != "" {
			if p.isFile() {
				p.stamp, _ = stamp(p.source) // no version has the stamp of a file that is gone
			}
			latest, ok := p.cached()
			entry.Current = ok && latest.Dir == img.Dir
		}
		entries = append(entries, entry)
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(strings.Compare(a.Name, b.Name), b.Created.Compare(a.Created)) })
	return entries
}

// Prune deletes what a killed build left and the images that unwanted picks,
// and returns those. Machines have their own links to theirs.
func (c *Cache) Prune(ctx context.Context, unwanted func(Entry) bool, report vm.Progress) (removed []Entry, err error) {
	lock, err := c.lock(ctx, report)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	err = c.inWorkFolder(func(scratch, _ string) error {
		for _, entry := range c.List() {
			if !unwanted(entry) {
				continue
			}
			report(vm.Step{Text: "Removing " + entry.Name})
			// It leaves in one step, and goes with the work folder.
			if err := os.Rename(entry.Dir, filepath.Join(scratch, filepath.Base(entry.Dir))); err != nil {
				return fmt.Errorf("cannot remove %s: %w", entry.Name, err)
			}
			removed = append(removed, entry)
		}
		return nil
	})
	return removed, err
}

// folders returns the path of every image, whole or not.
func (c *Cache) folders() []string {
	entries, _ := os.ReadDir(c.images()) // a cache that is not there is empty
	var dirs []string
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, filepath.Join(c.images(), entry.Name()))
		}
	}
	return dirs
}

// newest returns the newest of the whole images in dirs.
func newest(dirs []string) (latest Image, found bool) {
	for _, dir := range dirs {
		if img, err := Open(dir); err == nil && (!found || img.created.After(latest.created)) {
			latest, found = img, true
		}
	}
	return latest, found
}
