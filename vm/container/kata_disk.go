//go:build linux

package container

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/hostfs"
	"cohort/vm/jail"
	"cohort/vm/jail/cgroup"
	"cohort/vm/pipe"
	"cohort/vm/problem"
	"cohort/vm/statedir"
)

// A box is the record of one machine in an engine.
type box struct {
	statedir.Versioned
	placement
	// Image is what its container is made from; empty while it is half made.
	Image string `json:"image"`
	// Flags are what its container was made with; empty if Image is its whole disk.
	Flags []string `json:"flags"`

	id  vm.ID
	dir string
}

func (b *box) name() string    { return "cohort-" + string(b.id) }
func (b *box) diskTag() string { return "localhost/cohort-disk:" + string(b.id) }
func (b *box) record() string  { return filepath.Join(b.dir, "machine.json") }

func (b *box) save() error {
	if err := os.MkdirAll(b.dir, 0o700); err != nil {
		return err
	}
	b.Versioned = statedir.Current
	if err := statedir.WriteRecord(b.record(), b); err != nil {
		return err
	}
	return hostfs.Sync(b.record(), b.dir, filepath.Dir(b.dir))
}

// box returns a machine's record, which is empty if it has none.
func (k *Kata) box(id vm.ID) (b *box, err error) {
	b = &box{id: id}
	if b.dir, err = k.options.MachineDir(id); err != nil {
		return nil, err
	}
	if err := statedir.ReadRecord(b.record(), b); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return b, nil
}

func (k *Kata) existingBox(id vm.ID) (*box, error) {
	b, err := k.box(id)
	if err == nil && b.Image == "" {
		return nil, statedir.NoMachine(b.dir)
	}
	return b, err
}

// Create implements vm.Backend. The engine gets the image once, and keeps it.
func (k *Kata) Create(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) error {
	b, err := k.box(id)
	if err != nil {
		return err
	}
	if b.placement, err = k.place(ctx); err != nil {
		return err
	}
	img, err := k.options.Images.Get(ctx, spec.Image, report)
	if err != nil {
		return err
	}
	b.Image = "localhost/cohort-image:" + img.ID
	has, err := b.Engine.hasImage(ctx, b.Image)
	if err == nil && !has {
		report(vm.Step{Text: "Handing the image to " + b.Engine.Program})
		err = pipe.Run(func(w io.Writer) error { return img.WriteTar(ctx, w) }, func(archive io.Reader) error {
			_, err := b.Engine.run(ctx, archive, "import", "-", b.Image)
			return err
		})
	}
	if err != nil {
		return err
	}
	return b.save()
}

// flags describe a container that runs guest, with no network.
func (e Engine) flags(spec vm.Spec, guest string) ([]string, error) {
	flags := []string{
		"--runtime", e.Runtime, "--pull=never", "--network=none", "--entrypoint", guestPath, "--tmpfs=/run:exec,mode=755",
		"--cpus", strconv.Itoa(min(spec.CPUs, goruntime.NumCPU())), "--memory", fmt.Sprint(spec.MemoryBytes), "--pids-limit", fmt.Sprint(cgroup.MaxTasks),
		"--log-driver=json-file", "--log-opt=max-size=64k",
	}
	// Podman's own defaults fail on a host that allows less.
	for _, limit := range []struct {
		name     string
		resource int
	}{{"nofile", unix.RLIMIT_NOFILE}, {"nproc", unix.RLIMIT_NPROC}} {
		var ours unix.Rlimit
		if err := unix.Getrlimit(limit.resource, &ours); err != nil {
			return nil, err
		}
		flags = append(flags, "--ulimit", fmt.Sprint(limit.name, "=", min(ours.Max, 32768)))
	}
	for _, capability := range setupCapabilities {
		flags = append(flags, "--cap-add", capability)
	}
	// Engines pass on the user's proxy settings, which can hold a password.
	for _, name := range []string{"http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy"} {
		flags = append(flags, "--env", name+"=", "--env", strings.ToUpper(name)+"=")
	}
	for _, v := range append([]vm.Volume{{Dir: guest, At: guestPath}}, spec.Volumes...) {
		if strings.Contains(v.Dir+v.At, ":") {
			return nil, problem.New("%s cannot mount %s at %s", e.Program, v.Dir, v.At).Hint("Use paths without a colon")
		}
		flags = append(flags, "--volume", v.Dir+":"+v.At+":ro")
	}
	return flags, nil
}

// fitTo gives a stopped machine a container that fits spec. A container's mounts
// cannot change, so then its disk moves to a new one through an image.
func (b *box) fitTo(ctx context.Context, spec vm.Spec, guest string) (err error) {
	shared := filepath.Join(b.dir, "shared")
	if err := errors.Join(os.RemoveAll(shared), os.Mkdir(shared, 0o700), jail.Share(ctx, guest, filepath.Join(shared, "cohort-guest"))); err != nil {
		return err
	}
	if spec.Volumes, err = jail.ShareVolumes(ctx, spec.Volumes, shared); err != nil {
		return err
	}
	flags, err := b.Engine.flags(spec, filepath.Join(shared, "cohort-guest"))
	if err != nil || slices.Equal(flags, b.Flags) {
		return err
	}
	if len(b.Flags) > 0 {
		if err := b.Engine.do(ctx, "commit", b.name(), b.diskTag()); err != nil {
			return err
		}
		b.Image, b.Flags = b.diskTag(), nil
		if err := b.save(); err != nil {
			return err
		}
	}
	if err := b.Engine.remove(ctx, b.name()); err != nil {
		return err
	}
	if err := b.Engine.do(ctx, slices.Concat([]string{"create", "--name", b.name()}, flags, []string{b.Image, "engine"})...); err != nil {
		return err
	}
	b.Flags = flags
	return b.save()
}

// Copy implements vm.Copier. It copies the disk alone, as an image.
func (k *Kata) Copy(ctx context.Context, from, to vm.ID) (copied vm.Copied, err error) {
	src, err := k.existingBox(from)
	if err != nil {
		return copied, err
	}
	dst, err := k.box(to)
	if err != nil {
		return copied, err
	}
	e := src.Engine
	dst.placement = src.placement
	if err := dst.save(); err != nil { // so that Remove knows where to look
		return copied, err
	}
	dst.Image = dst.diskTag()
	if len(src.Flags) == 0 {
		if err := e.do(ctx, "tag", src.Image, dst.Image); err != nil {
			return copied, err
		}
		return copied, dst.save()
	}
	state, err := e.state(ctx, src.name())
	if err != nil {
		return copied, err
	}
	began := time.Now()
	// A commit that is cut short would leave the machine paused.
	if err := e.do(context.WithoutCancel(ctx), "commit", "--pause="+strconv.FormatBool(state == "running"), src.name(), dst.Image); err != nil {
		return copied, err
	}
	if state == "running" {
		copied.Pause = time.Since(began)
	}
	copied.Bytes, _ = e.size(ctx, src.name()) // an engine that does not say leaves it at 0
	return copied, dst.save()
}

// Remove implements vm.Backend.
func (k *Kata) Remove(ctx context.Context, id vm.ID) error {
	b, err := k.box(id)
	if err != nil {
		return err
	}
	if e := b.Engine; e.Program != "" {
		b.Image = "" // A part of a machine is never taken for one.
		if err := errors.Join(b.save(), e.remove(ctx, b.name())); err != nil {
			return err
		}
		diskguard.AwaitEnd(b.dir)
		has, err := e.hasImage(ctx, b.diskTag())
		if has {
			err = e.do(ctx, "rmi", b.diskTag())
		}
		if err != nil {
			return err
		}
	}
	return os.RemoveAll(b.dir)
}
