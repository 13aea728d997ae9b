package vmm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"cohort/vm"
	"cohort/vm/confine"
	"cohort/vm/fault"
	"cohort/vm/hostfs"
	"cohort/vm/hostproc"
	"cohort/vm/problem"
	"cohort/vm/safetext"
	"cohort/vm/statedir"
)

// launch starts a VMM and sets its guest going, from the saved memory in the
// folder memory unless that is "".
func (s *starter) launch(ctx context.Context, size vm.Resources, memory string) (*machine, error) {
	lock, err := s.folder.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	spec := Spec{Host: s.host, Size: size, Jail: s.folder.jail(), Disk: s.record.files(), Memory: memory}
	if spec.Layers, err = s.buildJail(spec.Jail, memory); err != nil {
		return nil, errors.Join(err, s.folder.halt())
	}
	r, err := s.spawn(spec, lock)
	if err != nil {
		return nil, errors.Join(err, r.end(), s.folder.halt())
	}
	m, err := s.watch(s.folder, r)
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
	if spec.Memory != "" && spec.TracksPages {
		m.folder.keepBaseline(spec.Memory, loadedBaseline)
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
	for _, dir := range []string{jail.Dir, filepath.Join(jail.Dir, OutDir), filepath.Join(jail.Dir, OverlayDir)} {
		// The mode is for root's VMMs, and the machine's folder keeps others out.
		if err := errors.Join(os.Mkdir(dir, 0o700), os.Chmod(dir, 0o711)); err != nil {
			return nil, err
		}
	}
	links := map[string]string{KernelFile: s.image.Kernel}
	for _, name := range s.record.files() {
		links[InJail(name)] = s.folder.path(name)
	}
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
	return layers, errors.Join(err, jail.User.Give(s.folder.path(s.record.top())))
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
	r.Chains, r.SavesLive, r.TracksPages = s.chains(), s.host.SavesLive, s.host.TracksPages
	c, err := s.driver.Command(spec)
	if err != nil {
		return r, err
	}
	c.Dir, c.User = spec.Jail.Dir, spec.Jail.User
	// Seatbelt goes by name, and may know a hard link by either.
	c.Write = append(c.Write, s.folder.disk(), filepath.Join(spec.Jail.Dir, DiskFile), filepath.Join(spec.Jail.Dir, OverlayDir))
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
