//go:build linux

package layers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/fault"
	"cohort/vm/jail/untrusted"
	"cohort/vm/jail/userns"
)

// A Source is a machine that is to be copied.
type Source struct {
	Machine vm.ID
	IDs     userns.IDs
	// Chain lies under its disk.
	Chain []ID
	// Disk is "" if it has none yet. Only the Names in it are copied.
	Disk  string
	Names []string
	// Counts asks for a Tally.
	Counts bool
	// Freeze and Thaw are nil unless it runs.
	Freeze, Thaw func() error
}

// A Copy is what Store.Copy has made.
type Copy struct {
	Chain []ID
	// Space is what its new layer takes.
	Space int64
	// Tally is of the source's own disk.
	Tally Tally
}

// A Tally counts the entries of a tree, and the bytes of its files.
type Tally struct {
	Entries int64 `json:"entries"`
	Length  int64 `json:"length"`
}

// Copy returns a chain that is as the source was at one instant. claim must make a
// user that Reads the layers that it is given. The new one is durable on return.
func (s Store) Copy(ctx context.Context, src Source, claim func([]ID) error) (Copy, error) {
	var base, earlier []ID
	id := ID(vm.NewID())
	if err := s.locked(func(x *index) (err error) {
		if base, err = x.ready(ctx, src.Chain); err != nil {
			return err
		}
		earlier, _ = x.ready(ctx, x.latestCopy(src.Machine)) // Without them, the copy starts afresh.
		return claim(slices.Concat(base, earlier, []ID{id}))
	}); err != nil {
		return Copy{}, err
	}
	l := s.layer(id)
	order := capture{Base: s.layers(base), Earlier: s.layers(earlier), Disk: src.Disk, Names: src.Names, Into: l, Running: src.Freeze != nil, Counts: src.Counts}
	if err := errors.Join(os.Mkdir(string(l), 0o700), untrusted.MakeFolder(l.tree()), untrusted.MakeFolder(l.scratch())); err != nil {
		return Copy{}, err
	}
	result, err := order.run(ctx, src)
	switch {
	case err != nil:
		return Copy{}, fmt.Errorf("cannot copy the disk: %w", err)
	case result.Damage != "":
		return Copy{}, result.Damaged.explain(result.Damage)
	case result.Afresh:
		earlier = nil
	}
	fault.Point("jail.copy.captured")
	made := Copy{Chain: slices.Concat(base, earlier), Space: result.Space, Tally: result.Tally}
	if len(result.Manifest) == 0 {
		return made, os.RemoveAll(string(l))
	}
	made.Chain = append(made.Chain, id)
	if err := errors.Join(os.Remove(l.scratch()), untrusted.SyncAll(s.Dir)); err != nil {
		return Copy{}, err
	}
	return made, l.write(header{Source: src.Machine, Made: time.Now(), IDs: src.IDs}, result.Manifest)
}

// latestCopy returns the newest layers that anyone still has of a machine's own disk.
func (x *index) latestCopy(machine vm.ID) (latest []ID) {
	users, _ := x.Users() // An older copy does as well.
	var made time.Time
	for _, user := range users {
		own := slices.DeleteFunc(x.resolve(user.Chain), func(id ID) bool { return x.header(id).Source != machine })
		if len(own) > 0 && x.header(own[len(own)-1]).Made.After(made) {
			latest, made = own, x.header(own[len(own)-1]).Made
		}
	}
	return latest
}

// run has a helper do the capture, and holds the machine still whenever that asks.
func (c capture) run(ctx context.Context, src Source) (result captured, err error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return result, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "helper"), os.NewFile(uintptr(pair[1]), "caller")
	served := make(chan struct{})
	go func() {
		defer close(served)
		defer ours.Close()
		for request := make([]byte, 1); ; {
			if _, err := ours.Read(request); err != nil {
				return
			}
			do := src.Thaw
			if request[0] == askFreeze {
				do = src.Freeze
			}
			if err := do(); err != nil {
				fail(err)
				return
			}
			_, _ = ours.Write(request) // If the helper has ended, it has said why.
		}
	}()
	out, err := untrusted.RunWith(ctx, captureTask, src.IDs, c, theirs)
	theirs.Close()
	<-served
	if err != nil {
		return result, err
	}
	err = json.Unmarshal(out, &result)
	return result, err
}
