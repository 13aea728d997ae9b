package vmm

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"cohort/vm/diskguard"
	"cohort/vm/fault"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
	"cohort/vm/statedir"
)

const (
	// A chain of more than longChain files is merged into at most shortChain.
	longChain, shortChain = 24, 16
	// mergeWait bounds a merge, which copies at most a disk.
	mergeWait = 12 * time.Hour
)

// tidy gives back the space that only deleted copies needed, and keeps the chain short.
func (m *machine) tidy(ctx context.Context) {
	m.folder.dropUnusedBaseline()
	for m.run.Chains && ctx.Err() == nil {
		r, err := m.folder.read()
		if err != nil {
			return // The next start or copy reports it.
		}
		merge, needed := m.folder.planMerge(r.files())
		if !needed {
			return
		}
		if err := m.merge(ctx, m.driver.(Chainer), merge); err != nil {
			if ctx.Err() == nil {
				slog.Warn("the disk's files were not merged", "machine", filepath.Base(string(m.folder)), "error", problem.Text(err))
			}
			return
		}
	}
}

// isPrivate reports whether no other machine has one of the files of a machine that runs.
func (f folder) isPrivate(name string) bool {
	info, err := os.Stat(f.path(name))
	inJail, jailErr := os.Lstat(filepath.Join(f.jail().Dir, InJail(name)))
	return err == nil && jailErr == nil && os.SameFile(info, inJail) && links(info) == 2
}

func (f folder) space(names ...string) (total int64) {
	for _, name := range names {
		total += spaceUsed(f.path(name))
	}
	return total
}

func (f folder) planMerge(files []string) (merge Merge, needed bool) {
	last := len(files) - 1
	from := last
	for from > 0 && f.isPrivate(files[from-1]) {
		from--
	}
	if from < last { // It goes the way that copies less. The raw file must stay.
		return Merge{files, from, from == 0 || f.space(files[from]) > f.space(files[from+1:]...)}, true
	}
	if len(files) <= longChain {
		return Merge{}, false
	}
	// Others keep these files, so this takes more space. Leaving out any that is much
	// larger than those above it means that no byte is copied often.
	for from = shortChain - 1; from > 1 && f.space(files[from-1]) <= 2*f.space(files[from:last]...); {
		from--
	}
	return Merge{Files: files, From: from}, true
}

func (m *machine) merge(ctx context.Context, chainer Chainer, merge Merge) error {
	f, jail, target := m.folder, m.folder.jail(), merge.Files[merge.From]
	copied := merge.Files[merge.From : len(merge.Files)-1]
	if merge.Down {
		copied = merge.Files[merge.From+1:]
	}
	// One that gave up half way would only have taken more space.
	if err := diskguard.NeedRoom(string(f), f.space(copied...)); err != nil {
		return err
	}
	if merge.Down {
		if err := errors.Join(os.Chmod(f.path(target), 0o600), jail.User.Give(f.path(target))); err != nil {
			return err
		}
	}
	err := diskguard.WithRoom(ctx, string(f), func(ctx context.Context) error {
		return m.ask(ctx, mergeWait, func(ctx context.Context) error { return chainer.Merge(ctx, jail, merge) })
	})
	fault.Point("vmm.merge.copied")
	ctx = context.WithoutCancel(ctx)
	if err == nil { // Else the pause would last until all that was copied is on the disk.
		err = hostfs.Sync(f.path(target), f.path(merge.Files[len(merge.Files)-1]))
	}
	if err == nil && merge.Down {
		// From the switch until the record has it, a write would be hidden by the overlays that it still names.
		if err = m.pause(ctx); err == nil {
			err = m.ask(ctx, transferWait, func(ctx context.Context) error { return chainer.FinishMerge(ctx, jail) })
		}
		fault.Point("vmm.merge.switched")
	}
	return errors.Join(err, m.resume(ctx))
}

// settle ends any merge, and makes the record agree with the chain that the VMM uses. A
// crash can part the two only while the guest's view of both is the same, so this comes
// before a guest goes on. It may leave it paused. A VMM that lies loses only its own files.
func (m *machine) settle(ctx context.Context) error {
	if !m.run.Chains {
		return nil
	}
	var r record // A damaged file must not keep the guest paused, so folder.read is too strict.
	err := statedir.ReadRecord(m.folder.record(), &r)
	if err == nil && len(r.Overlays) > 0 {
		r, err = m.dropUnusedOverlays(ctx, r)
	}
	if err == nil {
		m.folder.dropStrays(r)
	}
	return err
}

func (m *machine) dropUnusedOverlays(ctx context.Context, was record) (record, error) {
	used, err := m.driver.(Chainer).Settle(ctx, m.folder.jail())
	now := was
	now.Overlays = slices.DeleteFunc(slices.Clone(was.Overlays), func(o overlay) bool { return !slices.Contains(used, o.Name) })
	if err != nil || len(now.Overlays) == len(was.Overlays) {
		return was, err
	}
	if now.top() == was.top() { // What a merge has copied up may be only in the VMM's cache, and a pause flushes that.
		if err := m.driver.Pause(ctx, m.folder.jail()); err != nil {
			return was, err
		}
	} else if len(now.Overlays) > 0 {
		now.Overlays[len(now.Overlays)-1].DiskBytes = was.diskBytes() // A merge down grows the file that it fills.
	}
	return now, m.folder.write(now)
}
