package vmm

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/fault"
	"cohort/vm/image"
)

// keptTemplates is how many kinds of machine start warm.
const keptTemplates = 6

// template is the folder of a guest that was saved after it had booted and before
// it had mounted a disk. Its name is GENERATION-KIND: a hash of the hostKey
// and the initramfs, and one of the image, the size and the volumes.
//
// A template is only a short cut. Nothing locks it, and whoever finds it missing
// or broken boots instead.
type template string

func (s *starter) template(size vm.Resources, volumes []vm.Volume) (template, error) {
	initrd, err := s.initrds.sum(s.image, s.options.Guest)
	if err != nil {
		return "", err
	}
	generation := digest(hostKey(s.host), initrd)
	kind := digest(s.image.ID, size)
	for _, v := range volumes {
		kind = digest(kind, volumeKey(v))
	}
	return template(filepath.Join(s.options.Dir, "templates", generation+"-"+kind)), nil
}

// initrdSums remembers the hash of each image's initramfs, which would otherwise be
// put together at every start only to name a template.
type initrdSums struct{ known sync.Map } // of []byte

func (sums *initrdSums) sum(img image.Image, guest string) ([]byte, error) {
	var file unix.Stat_t
	_ = unix.Stat(guest, &file) // WriteInitramfs explains a guest that is missing
	key := digest(img.ID, file.Ino, file.Ctim)
	if sum, ok := sums.known.Load(key); ok {
		return sum.([]byte), nil
	}
	hash := sha256.New()
	if err := img.WriteInitramfs(hash, guest); err != nil {
		return nil, err
	}
	sums.known.Store(key, hash.Sum(nil))
	return hash.Sum(nil), nil
}

// usable reports whether t can be started, and counts that as a use.
func (t template) usable(today hardware) bool {
	if _, err := openMemory(string(t), today); err != nil {
		return false
	}
	return os.Chtimes(string(t), time.Time{}, time.Now()) == nil
}

func (t template) remove() { os.RemoveAll(string(t)) }

// save tries to make t from m. It fails only if m's guest does not run on.
func (t template) save(ctx context.Context, m *machine) error {
	scratch := m.folder.scratch()
	defer os.RemoveAll(scratch)
	write := func(ctx context.Context) error { return m.writeMemory(ctx, scratch) }
	written := m.prepareMemory(ctx, scratch, InitrdFile) == nil && m.pause(ctx) == nil && diskguard.WithRoom(ctx, string(m.folder), write) == nil
	fault.Point("vmm.template.written")
	if err := m.resume(ctx); err != nil {
		return err
	}
	if written && m.sealMemory(scratch) == nil && os.MkdirAll(filepath.Dir(string(t)), 0o700) == nil {
		if !t.usable(m.run.Hardware) { // or else another machine was quicker
			t.remove()
			_ = os.Rename(scratch, string(t)) // the next new machine tries again
		}
		t.collectOthers()
	}
	return nil
}

// collectOthers deletes the templates of other software than t's, and then the
// least recently used.
func (t template) collectOthers() {
	dir, name := filepath.Split(string(t))
	generation, _, _ := strings.Cut(name, "-")
	entries, _ := os.ReadDir(dir) // what stays now goes next time
	var current []fs.FileInfo
	for _, e := range entries {
		if info, err := e.Info(); err == nil && strings.HasPrefix(e.Name(), generation) {
			current = append(current, info)
		} else {
			template(dir + e.Name()).remove()
		}
	}
	slices.SortFunc(current, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, old := range current[min(len(current), keptTemplates):] {
		template(dir + old.Name()).remove()
	}
}

func digest(parts ...any) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendln(nil, parts...)))
}
