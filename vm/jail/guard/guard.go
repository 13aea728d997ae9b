//go:build linux

// Package guard holds a machine in a jail or a pod still, and is the process that guards its disk. Like
// package stage it keeps its imports light. A Freezer has one goroutine while it holds a machine.
package guard

import (
	"context"
	"time"

	"cohort/vm/diskguard"
	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
)

// A Disk is a machine's folder of files, and who owns those.
type Disk struct {
	Dir string
	IDs userns.IDs
	// Tmp is a second folder on the same file system, or empty.
	Tmp string
	// ImageBytes is what Dir took before the machine first ran, if it holds the image too.
	ImageBytes int64
	// QuietLook is as in diskguard.Subject.
	QuietLook time.Duration
}

// Measure returns the room that the machine has added in files with a name.
func (d Disk) Measure(ctx context.Context) (int64, error) {
	bytes, err := untrusted.Measure(ctx, d.IDs, d.Dir, diskguard.EntryBytes)
	if err == nil && d.Tmp != "" {
		var more int64
		more, err = untrusted.Measure(ctx, d.IDs, d.Tmp, diskguard.EntryBytes)
		bytes += more
	}
	return max(bytes-d.ImageBytes, 0), err
}

// Kind guards a Disk.
var Kind = diskguard.Define("jail", func(post diskguard.Post[Disk]) (diskguard.Subject, error) {
	disk, first := post.Argument, post.Process.PID
	frozen := &Freezer{First: first}
	return diskguard.Subject{
		Dir: disk.Dir, Freeze: frozen.Hold, Thaw: frozen.LetGo, QuietLook: disk.QuietLook,
		Measure: func(ctx context.Context) (diskguard.Usage, error) {
			named, err := disk.Measure(ctx)
			deleted := deletedButOpen(first, disk.Dir)
			return diskguard.Usage{Bytes: named + deleted, Deleted: deleted}, err
		},
	}, nil
})
