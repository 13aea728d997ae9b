package agent

import (
	"runtime"
	"slices"
)

// For returns the profile of a sandbox on a host whose GOARCH is arch, or for "" this one's.
func (p *Profile) For(arch string) *Profile {
	if p == nil || arch == "" || arch == runtime.GOARCH {
		return p
	}
	there := *p
	there.Package, there.Program, there.Dependencies = forArch(p.Package, arch), forArch(p.Program, arch), slices.Clone(p.Dependencies)
	for i, name := range there.Dependencies {
		there.Dependencies[i] = forArch(name, arch)
	}
	return &there
}
