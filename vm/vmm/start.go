package vmm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"cohort/vm"
	"cohort/vm/confine"
	"cohort/vm/diskguard"
	"cohort/vm/fault"
	"cohort/vm/hostfs"
	"cohort/vm/hostproc"
	"cohort/vm/image"
	"cohort/vm/link"
	"cohort/vm/problem"
	"cohort/vm/safetext"
	"cohort/vm/statedir"
)

// bootWait is long because an emulated guest on a busy host is slow.
const bootWait = 5 * time.Minute

// starter is one call of Start.
type starter struct {
	*Backend
	folder folder
	host   Host
	image  image.Image
	report vm.Progress
	// diskOnly means that saved memory does not work on this host.
	diskOnly bool
}

// newStarter readies the start of a machine that does not run.
func (b *Backend) newStarter(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) (*starter, error) {
	f, err := b.folder(id)
	if err != nil {
		return nil, err
	}
	if err := f.check(); err != nil {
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
	s := &starter{Backend: b, folder: f, report: report}
	if s.image, err = b.images.Open(ctx, string(f), b.options.Images, spec.Image, report, f.markUsed); err != nil {
		return nil, err
	}
	s.host, err = b.driver.Probe(ctx)
	return s, err
}

// Start implements vm.Backend.
func (b *Backend) Start(ctx context.Context, id vm.ID, spec vm.Spec, report vm.Progress) (vm.Machine, error) {
	s, err := b.newStarter(ctx, id, spec, report)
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
	if size.DiskBytes, err = s.folder.growDisk(wanted); err != nil {
		return nil, err
	}
	if size.DiskBytes > wanted {
		s.report(vm.Step{Warning: true, Text: fmt.Sprintf("The disk stays at %d MiB: a disk can only grow", size.DiskBytes>>20)})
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

// launch starts a VMM and sets its guest going, from the saved memory in the
// folder memory unless that is "".
func (s *starter) launch(ctx context.Context, size vm.Resources, memory string) (*machine, error) {
	lock, err := s.folder.lockDisk(ctx)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	spec := Spec{Host: s.host, Size: size, Jail: s.folder.jail(), Memory: memory}
	if spec.Layers, err = s.buildJail(spec.Jail, memory); err != nil {
		return nil, errors.Join(err, s.folder.halt())
	}
	r, err := s.spawn(spec, lock)
	if err != nil {
		return nil, errors.Join(err, r.end(), s.folder.halt())
	}
	m, err := watch(s.driver, s.folder, r)
	if err != nil {
		err = errors.Join(err, s.folder.halt())
		return nil, problem.New("%s did not start: %w", s.Name(), err).Detail("%s", safetext.Lines(hostproc.ReadConsole(s.folder.runDir())))
	}
	if err := m.guard(); err != nil {
		return nil, m.failStart(err)
	}
	fault.Point("vmm.start.spawned")
	spec.Console = m.consoleTail
	if err := m.load(ctx, spec); err != nil {
		return nil, m.failStart(fmt.Errorf("%s did not start: %w", s.Name(), err))
	}
	return m, nil
}

// load takes a new VMM to the point where its guest runs.
func (m *machine) load(ctx context.Context, spec Spec) error {
	if err := m.ask(ctx, transferWait, func(ctx context.Context) error { return m.driver.Load(ctx, spec) }); err != nil {
		return err
	}
	spec.Jail.dropMemory(".") // or its links would hold the space for as long as it runs
	m.run.Loaded = true
	if err := statedir.WriteRecord(m.folder.runRecord(), m.run); err != nil {
		return err
	}
	fault.Point("vmm.start.loaded")
	if err := m.folder.markUsed(); err != nil {
		return err
	}
	// The VMM now holds the only copy of the memory, so it is too late to cancel.
	return m.resume(context.WithoutCancel(ctx))
}

// buildJail makes a new run's folder, and returns the names of the read-only disks.
func (s *starter) buildJail(jail Jail, memory string) (layers []string, err error) {
	if err := os.RemoveAll(s.folder.runDir()); err != nil {
		return nil, err
	}
	if err := s.gatherBootFiles(memory); err != nil {
		return nil, err
	}
	for _, dir := range []string{jail.Dir, filepath.Join(jail.Dir, OutDir)} {
		// The mode is for root's VMMs, and the machine's folder keeps others out.
		if err := errors.Join(os.Mkdir(dir, 0o700), os.Chmod(dir, 0o711)); err != nil {
			return nil, err
		}
	}
	links := map[string]string{KernelFile: s.image.Kernel, DiskFile: s.folder.disk()}
	for i, layer := range s.image.Layers {
		layers = append(layers, fmt.Sprint("layer", i))
		links[layers[i]] = layer
	}
	for _, path := range hostfs.Children(s.folder.bootFiles()) {
		name := filepath.Base(path)
		if links[name] = path; name != InitrdFile {
			layers = append(layers, name)
		}
	}
	for name, path := range links {
		if err := os.Link(path, filepath.Join(jail.Dir, name)); err != nil {
			return nil, err
		}
	}
	if memory != "" {
		err = hostfs.LinkAll(memory, jail.Dir, StateFile, RAMFile)
	}
	return layers, errors.Join(err, jail.User.Give(s.folder.disk()))
}

// gatherBootFiles gives a resumed guest the initramfs and volumes that it had,
// and a fresh one today's.
func (s *starter) gatherBootFiles(memory string) error {
	dir := s.folder.bootFiles()
	if memory == s.folder.memory() {
		return hostfs.LinkAll(memory, dir, InitrdFile, volumePrefix)
	}
	if err := hostfs.LinkAll(s.folder.volumes(), dir); err != nil {
		return err
	}
	if memory != "" {
		return hostfs.LinkAll(memory, dir, InitrdFile)
	}
	f, err := os.OpenFile(filepath.Join(dir, InitrdFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	return errors.Join(s.image.WriteInitramfs(f, s.options.Guest), f.Chmod(0o444), f.Close())
}

// spawn starts the VMM and its drain, and records both before the VMM runs.
func (s *starter) spawn(spec Spec, lock *os.File) (run, error) {
	r := run{Versioned: statedir.Current, Hardware: s.hardware(spec.Size), DiskOnly: s.diskOnly}
	c, err := s.driver.Command(spec)
	if err != nil {
		return r, err
	}
	c.Dir, c.User = spec.Jail.Dir, spec.Jail.User
	// Seatbelt goes by name, and may know a hard link by either.
	c.Write = append(c.Write, s.folder.disk(), filepath.Join(spec.Jail.Dir, DiskFile))
	for _, name := range c.Listen {
		listener, err := spec.Jail.Listen(name)
		if err != nil {
			return r, err
		}
		defer listener.Close()
		c.Files = append(c.Files, listener)
	}
	if r.Drain, c.Output, err = hostproc.StartDrain(s.folder.runDir(), lock); err != nil {
		return r, err
	}
	defer c.Output.Close()
	err = confine.Start(c.Command, func(pid int) (err error) {
		fault.Point("vmm.start.forked")
		if r.VMM, err = hostproc.Identify(pid); err != nil {
			return err
		}
		return statedir.WriteRecord(s.folder.runRecord(), r)
	})
	return r, err
}

func (s *starter) hardware(size vm.Resources) hardware {
	return hardware{VMM: s.host.Format, CPU: cpuModel(), Isolation: s.host.Isolation, Size: size}
}
