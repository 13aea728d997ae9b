package detect

import (
	"cmp"
	"maps"

	"cohort/session/devcontainer"
)

// readDevcontainer returns an empty Config if there is none to follow.
func (d *draft) readDevcontainer(dir string, options Options) *devcontainer.Config {
	if options.IgnoreDevcontainer {
		return &devcontainer.Config{}
	}
	c, err := devcontainer.Read(dir)
	if err != nil {
		d.noteProblem("The devcontainer is left out", err)
	}
	return cmp.Or(c, &devcontainer.Config{})
}

// addDevcontainer comes last, so that the file's own values hold and its commands find the tools.
func (d *draft) addDevcontainer(c *devcontainer.Config) {
	if c.File == "" {
		return
	}
	s := &d.Sandbox
	s.Image, s.User, s.Ports, s.CPUs, s.Memory, s.Disk = cmp.Or(c.Image, s.Image), c.User, c.Ports, c.CPUs, c.Memory, c.Disk
	s.Packages = appendNew(s.Packages, c.Packages...)
	if d.Build = c.Build; c.Build.Dockerfile != "" {
		d.Presets = appendNew(d.Presets, "apt") // Nearly every Dockerfile installs packages.
	}
	d.Setup, d.Start = appendNew(d.Setup, c.Setup...), appendNew(d.Start, c.Start...)
	maps.Copy(d.Env, c.Env)
	for _, r := range d.Registries {
		delete(d.Env, r.Env) // A lease takes its place.
	}
	if c.HasImage() {
		d.note("The image and its tools are those of %s. For Cohort's own, run init with --no-devcontainer.", c.File)
	}
	for _, note := range c.Notes {
		d.notes = appendNew(d.notes, note)
	}
}
