//go:build linux

package enclosed

import (
	"context"
	"fmt"
	"time"

	"cohort/vm/diskguard"
	"cohort/vm/jail/guard"
	"cohort/vm/jail/userns"
)

// quietLook is long, as each waking is dear in a pod: under gVisor, and across the shared folder of Kata's VM.
const quietLook = 500 * time.Millisecond

// disk is what counts against the sandbox's `disk`, given that imageBytes of it do not.
func (f folder) disk(imageBytes int64) guard.Disk {
	return guard.Disk{Dir: f.root(), Tmp: f.tmp(), IDs: userns.CallerAsRoot(), ImageBytes: imageBytes, QuietLook: quietLook}
}

// measureImage counts a root that has just been unpacked, in the way that its guard will.
func (f folder) measureImage(ctx context.Context) (int64, error) {
	bytes, err := guard.Disk{Dir: f.root(), IDs: userns.CallerAsRoot()}.Measure(ctx)
	if err != nil {
		return 0, fmt.Errorf("cannot measure the image: %w", err)
	}
	return bytes, nil
}

// guard has m's disk guarded. With a limit of 0, a guard that is there keeps its own.
func (m *machine) guard(f folder, diskBytes int64) (err error) {
	record, _ := f.read() // Without it the image counts too, which errs on the node's side.
	post := diskguard.Post[guard.Disk]{Dir: string(m.run), Process: m.record.First, DiskBytes: diskBytes, Argument: f.disk(record.ImageBytes)}
	m.Watch, err = guard.Kind.Watch(m.watch.Life, post)
	return err
}
