package confine

import (
	_ "embed"
	"fmt"
	"slices"

	"cohort/vm/hostfs"
)

//go:embed seatbelt.sb
var seatbeltBase string

// seatbeltArgs is the command line that runs c under Seatbelt on macOS. The program
// takes the place of sandbox-exec, and so keeps its pid. It is built on every platform,
// so that it can be tested. Paths are parameters, and never part of the profile's text.
func seatbeltArgs(c Command) []string {
	args, profile := []string{"/usr/bin/sandbox-exec"}, seatbeltBase
	allow := func(operations string, paths ...string) {
		for _, path := range paths {
			name := fmt.Sprint("PATH", len(args)/2)
			args = append(args, "-D", name+"="+hostfs.FollowLinks(path)) // Seatbelt sees only real paths.
			profile += fmt.Sprintf("(allow %s (subpath (param %q)))\n", operations, name)
		}
	}
	allow("process-exec file-read* file-map-executable", c.Args[0])
	allow("file-read* network-inbound", c.Dir) // It accepts on the sockets there that it was given.
	allow("file-read* file-map-executable", c.Read...)
	allow("file-read* file-write-data", c.Write...)
	if c.KVM {
		profile += `(allow iokit-open (iokit-user-client-class "AppleHVClient"))` + "\n"
	}
	return slices.Concat(args, []string{"-p", profile}, c.Args)
}
