package vmm

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cohort/vm"
	"cohort/vm/diskguard"
	"cohort/vm/hostfs"
	"cohort/vm/image"
	"cohort/vm/link"
	"cohort/vm/problem"
)

// bootWait is long because an emulated guest on a busy host is slow.
const bootWait = 5 * time.Minute

// starter is one call of Start.
type starter struct {
	*Backend
	folder folder
	record record
	host   Host
	image  image.Image
	report vm.Progress
	// diskOnly means that saved memory does not work on this host.
	diskOnly bool
}

// newStarter readies the start of a machine that does not run.
func (b *Backend) newStarter(ctx context.Context, f folder, spec vm.Spec, report vm.Progress) (*starter, error) {
	r, err := f.read()
	if err != nil {
		return nil, err
	}
	if m, err := b.attach(f); err == nil {
		m.Release()
		return nil, errors.New("the machine is already running")
	} else if !errors.Is(err, vm.ErrStopped) && !errors.Is(err, vm.ErrSuspended) {
		return nil, err
	}
	if err := diskguard.NeedRoom(string(f), 0); err != nil {
		return nil, fmt.Errorf("cannot start the VM: %w", err)
	}
	s := &starter{Backend: b, folder: f, record: r, report: report}
	if s.image, err = b.images.Open(ctx, string(f), b.options.Images, spec.Image, report, f.markUsed); err != nil {
		return nil, err
	}
	s.host, err = b.driver.Probe(ctx)
	return s, err
}

// Start implements vm.Backend.
func (b *Backend) Start(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) (vm.Machine, error) {
	f, err := b.folder(id)
	if err != nil {
		return nil, err
	}
	defer b.upkeep.holdOff(f)()
	s, err := b.newStarter(ctx, f, spec, report)
	if err != nil {
		return nil, err
	}
	m, err := s.start(ctx, spec)
	if err != nil {
		return nil, err
	}
	return b.lookAfter(m), nil
}

func (s *starter) start(ctx context.Context, spec vm.Spec) (*machine, error) {
	if !hostfs.Exists(s.folder.memory()) {
		return s.boot(ctx, spec)
	}
	m, err := s.restore(ctx, spec)
	var lost unusable
	if !errors.As(err, &lost) {
		return m, err
	}
	m, err = s.boot(ctx, spec)
	if !hostfs.Exists(s.folder.memory()) {
		s.report(vm.Step{Warning: true, Text: "The saved memory cannot be used: " + string(lost) + ". Booted the disk instead: files are kept, programs start afresh"})
	}
	return m, err
}

// restore continues from the machine's saved memory. Unless the error is an
// unusable, that memory is kept for another try.
func (s *starter) restore(ctx context.Context, spec vm.Spec) (*machine, error) {
	spec.Volumes = nil // Their folders may be gone.
	if err := s.selfTestOnce(ctx, spec); err != nil {
		return nil, err
	}
	s.report(vm.Step{Text: "Resuming"})
	dir := s.folder.memory()
	today := s.host
	defer func() { s.host = today }() // which boots the disk, if it comes to that
	s.host = s.hostFor(ctx, dir)
	saved, err := openMemory(dir, s.hardware(vm.Resources{}))
	if err == nil && s.diskOnly && s.host.Format == today.Format { // An earlier VMM was not tested.
		err = unusable("the self-test could not restore a guest")
	}
	if err == nil {
		_, err = s.readyDisk(0)
	}
	var m *machine
	if err == nil {
		m, err = s.launch(ctx, saved.Size, dir)
	}
	switch {
	case errors.Is(err, ErrRejected):
		return nil, unusable(ErrRejected.Error())
	case err != nil && hostfs.Exists(dir):
		return nil, problem.New("%w", err).Hint("The saved memory is kept. To boot the disk without it, delete %s", dir)
	}
	return m, err
}

// boot starts a fresh guest on the machine's disk, from a template if it can.
func (s *starter) boot(ctx context.Context, spec vm.Spec) (*machine, error) {
	if err := s.linkVolumes(spec.Volumes, s.folder); err != nil {
		return nil, err
	}
	size := spec.Resources
	wanted := wholeMiB(size.DiskBytes)
	size.MemoryBytes = wholeMiB(size.MemoryBytes)
	var err error
	if size.DiskBytes, err = s.readyDisk(wanted); err != nil {
		return nil, err
	}
	if size.DiskBytes > wanted {
		s.report(vm.Step{Warning: true, Routine: true, Text: fmt.Sprintf("The disk stays at %d MiB: a disk can only grow", size.DiskBytes>>20)})
	}
	spec.Resources = size
	if err := s.selfTestOnce(ctx, spec); err != nil {
		return nil, err
	}
	s.report(vm.Step{Text: "Booting"})
	if s.options.ColdBoot || s.diskOnly {
		return s.launchFresh(ctx, size, "")
	}
	template, err := s.template(size, spec.Volumes)
	if err != nil {
		return nil, err
	}
	// A guest reads its disk's partition table as it boots. Only a disk that no
	// guest has written may leave that trace in a template.
	unused := hostfs.Exists(s.folder.unusedMark())
	if !s.isTester && template.usable(s.hardware(size)) {
		m, err := s.launchFresh(ctx, size, string(template))
		if err == nil || ctx.Err() != nil {
			return m, err
		}
		template.remove()
	}
	m, err := s.launchFresh(ctx, size, "")
	if err != nil || !unused {
		return m, err
	}
	if err := template.save(ctx, m); err != nil {
		return nil, m.failStart(err)
	}
	return m, nil
}

// launchFresh launches a guest that has mounted no disk, and waits until it
// answers. template is "" for a cold boot.
func (s *starter) launchFresh(ctx context.Context, size vm.Resources, template string) (*machine, error) {
	m, err := s.launch(ctx, size, template)
	if err != nil {
		return nil, err
	}
	err = m.ask(ctx, bootWait, func(ctx context.Context) error {
		client, err := link.Connect(ctx, m.Dial, nil)
		if err == nil {
			client.Close()
		}
		return err
	})
	if err != nil {
		return nil, m.failStart(fmt.Errorf("the VM did not boot: %w", err))
	}
	return m, nil
}

func (s *starter) hardware(size vm.Resources) hardware {
	return hardware{VMM: s.host.Format, CPU: cpuModel(), Isolation: s.host.Isolation, Size: size}
}
