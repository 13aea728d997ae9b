//go:build linux

package tree

import (
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A scanner is one look at a tree.
type scanner struct {
	Walkers
	// began is a ctime that no later change can precede.
	began int64
	// stampsWrites is false on a file system that may not stamp a write through a mapping.
	stampsWrites bool
	// forced has the inodes that count as changed under all their names.
	forced map[uint64]bool

	mu sync.Mutex
	// unseen counts, for each changed file, the names under which it has not shown as changed.
	unseen map[uint64]int64
}

// Changes lists the layer that, laid over known, is as the named entries of dir are now.
// It reads no file, and no folder whose stamp is the known one. If dir changes
// meanwhile, a later call finds what this one has missed.
func Changes(dir *os.File, known Entry, names ...string) (Entry, error) {
	var now unix.Timespec
	var disk unix.Statfs_t
	if err := errors.Join(unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now), unix.Fstatfs(fd(dir), &disk)); err != nil {
		return Entry{}, err
	}
	const zfs = 0x2fc12fc1
	s := scanner{Walkers: NewWalkers(), began: now.Nano(), stampsWrites: slices.Contains(
		[]uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC, zfs}, uint32(disk.Type))}
	for {
		s.unseen = map[uint64]int64{}
		changed, err := s.compare(dir, known.Entries, sortedEntries(names), 0)
		// A folder's new name changes none of its files, and yet they are copied. Their
		// other names must go into the same layer, or the links would part.
		forced := map[uint64]bool{}
		for inode, names := range s.unseen {
			if names > 0 {
				forced[inode] = true
			}
		}
		if err != nil || len(forced) == 0 || s.forced != nil {
			return Entry{Kind: Folder, Entries: changed}, err
		}
		s.forced = forced
	}
}

func sortedEntries(names []string) []Entry {
	entries := make([]Entry, len(names))
	for i, name := range slices.Sorted(slices.Values(names)) {
		entries[i].Name = name
	}
	return entries
}

func stampOf(stat *unix.Stat_t) Stamp { return Stamp{stat.Ino, stat.Ctim.Nano()} }

// settled is the zero Stamp for an entry that could change again within the same tick of the clock.
func (s *scanner) settled(stat *unix.Stat_t) Stamp {
	stamp, tick := stampOf(stat), time.Duration(0)
	if stat.Ctim.Nsec == 0 { // as ext4 with small inodes has it
		tick = time.Second
	}
	if stamp.Changed+int64(tick) >= s.began || !s.stampsWrites && stat.Mode&unix.S_IFMT == unix.S_IFREG {
		return Stamp{}
	}
	return stamp
}

// compare returns what differs between the known entries of dir and those that it lists now.
func (s *scanner) compare(dir *os.File, known, listed []Entry, depth int) (changed []Entry, err error) {
	inner := s.Group()
	var found []*Entry
	var stat unix.Stat_t
	for old, now := range pairs(known, listed) {
		err = unix.ENOENT
		if now != nil {
			err = unix.Fstatat(fd(dir), now.Name, &stat, unix.AT_SYMLINK_NOFOLLOW)
		}
		kind := stat.Mode & unix.S_IFMT
		switch gone, hidden := errors.Is(err, unix.ENOENT), old != nil && old.Kind == Whiteout; {
		case gone:
			if old != nil && !hidden {
				found = append(found, &Entry{Name: old.Name, Kind: Whiteout})
			}
		case err != nil:
			return nil, errors.Join(failed(now.Name, err), inner.Wait())
		case kind == unix.S_IFCHR || kind == unix.S_IFSOCK: // A socket is of no use in a copy, but it hides what is under it.
			if !hidden {
				found = append(found, &Entry{Name: now.Name, Kind: Whiteout})
			}
		case kind == unix.S_IFDIR:
			e := &Entry{Name: now.Name, Kind: Folder, Stamp: s.settled(&stat)}
			found = append(found, e)
			inner.Run(func() error { return s.folder(dir, e, old, depth) })
		case old == nil || !old.Stamp.matches(s.settled(&stat)) || s.forced[stat.Ino]:
			found = append(found, &Entry{Name: now.Name, Stamp: s.settled(&stat), Space: stat.Blocks * 512})
			s.noteName(&stat)
		}
	}
	if err := inner.Wait(); err != nil {
		return nil, err
	}
	for _, e := range found {
		if e.Name != "" {
			changed = append(changed, *e)
		}
	}
	return changed, nil
}

func (s *scanner) noteName(stat *unix.Stat_t) {
	if stat.Nlink > 1 {
		s.mu.Lock()
		defer s.mu.Unlock()
		if _, seen := s.unseen[stat.Ino]; !seen {
			s.unseen[stat.Ino] = int64(stat.Nlink)
		}
		s.unseen[stat.Ino]--
	}
}

// folder completes e, or makes it the zero Entry if nothing in it has changed.
func (s *scanner) folder(parent *os.File, e, old *Entry, depth int) error {
	if depth > MaxDepth {
		return ErrTooDeep
	}
	dir, err := OpenAt(parent, e.Name, folderFlags)
	if IsGone(err) {
		*e = Entry{}
		return nil
	} else if err != nil {
		return err
	}
	defer dir.Close()
	if old == nil || !old.IsFolder() {
		old = &Entry{}
	}
	if old.Stamp.matches(e.Stamp) {
		if e.Entries, err = s.compare(dir, old.Entries, old.Entries, depth+1); len(e.Entries) == 0 {
			*e = Entry{}
		}
		return err
	}
	// A folder that stays opaque goes on as an ordinary one, over the layer that made it so.
	if old.Kind != Opaque && isOpaque(dir) {
		e.Kind, old = Opaque, &Entry{}
	}
	var stat unix.Stat_t
	if unix.Fstat(fd(dir), &stat) != nil || stampOf(&stat) != e.Stamp {
		e.Stamp = Stamp{} // It is another folder by now.
	}
	names, err := dir.Readdirnames(0)
	if err != nil && !IsGone(err) {
		return err
	}
	e.Entries, err = s.compare(dir, old.Entries, sortedEntries(names), depth+1)
	return err
}
