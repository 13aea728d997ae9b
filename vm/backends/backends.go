// Package backends is the one list of back ends, and the choice among them. A
// new back end needs a line in All and a case in open. The package holds no
// state and starts no goroutines.
package backends

import (
	"slices"
	"strings"

	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/problem"
	"cohort/vm/statedir"
)

// Auto is the setting that stands for the strongest back end that works.
const Auto = "auto"

// All describes every back end, the strongest first.
var All = []vm.Descriptor{
	{Name: "firecracker", Tier: vm.TierMicroVM, SavesMemory: true},
	{Name: "qemu", Tier: vm.TierVM, SavesMemory: true},
	{Name: "kata", Tier: vm.TierVM, Caveat: "Never run with Kata itself, nor with docker: tested only through podman, with runc in Kata's place"},
	{Name: "gvisor", Tier: vm.TierUserspace},
	{Name: "container", Tier: vm.TierContainer},
	{Name: "process", Tier: vm.TierProcess, NeedsNoImage: true},
}

// Settings lists the values of `backend` in cohort.toml.
func Settings() []string {
	settings := []string{Auto}
	for _, d := range All {
		settings = append(settings, d.Name)
	}
	return settings
}

// SharesKernel reports whether a setting names a back end that shares the host's kernel.
func SharesKernel(setting string) bool {
	return slices.ContainsFunc(All, func(d vm.Descriptor) bool { return d.Name == setting && d.SharesKernel() })
}

// A Backend is a back end that is ready for use.
type Backend struct {
	vm.Descriptor
	Driver vm.Backend
}

// A List has one machine's back ends, the strongest first.
type List []Backend

// Named returns the back end with the name.
func (l List) Named(name string) (Backend, error) {
	if i := slices.IndexFunc(l, func(b Backend) bool { return b.Name == name }); i >= 0 {
		return l[i], nil
	}
	if slices.Contains(Settings(), name) {
		return Backend{}, problem.New("the back end %s runs only on Linux", name).
			Hint("Use backend = \"auto\", or a Linux machine that ssh reaches: add --host HOST, or put host = \"HOST\" in your config.toml")
	}
	return Backend{}, problem.New("this version of Cohort has no back end %q", name).Hint("It has %s", strings.Join(Settings(), ", "))
}

// Folders says where this machine's back ends keep their files.
type Folders struct {
	// Machines returns the folder that one back end owns.
	Machines     func(backend string) string
	Config       string
	State, Cache string
}

func (in Folders) options(backend, guest string) statedir.Options {
	return statedir.Options{Dir: in.Machines(backend), Images: image.NewCache(in.Cache), Guest: guest}
}
