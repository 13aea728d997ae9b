// Package buildstep is the guest's half of building a Dockerfile. The host starts the
// guest program as root for each step, and sends it a Step as one line of JSON. So a
// build needs no tool in the image, and no mount or namespace.
//
// What must last from one step to the next is in Folder. The package starts no goroutines.
package buildstep

const (
	// Command is the guest program's argument for Serve.
	Command = "build-step"
	// Folder is the build's own, and stays out of the image.
	Folder = "/.cohort-build"
	// Context is where the host puts the project's files.
	Context = Folder + "/context"
	// InFolder starts the names in a Pack's archive that come from a folder. Any other was a source by itself.
	InFolder = "./"
)

// A Step has one of its fields set.
type Step struct {
	// Mark notes the state of every file, and Export writes a layer of what has changed since.
	Mark, Export bool
	Run          *Run
	Pack         *Pack
	Unpack       *Unpack
	// TakeBack undoes each Unpack that only lent its files.
	TakeBack bool
}

// Run is a command. All that it leaves running is ended with it.
type Run struct {
	Argv []string
	// Script, if set, is saved and run in place of Argv.
	Script string
	Env    []string
	Dir    string
	User   string // as after USER
}

// Pack writes an archive of the sources of a COPY.
type Pack struct {
	// Root is what the sources and their links see as "/".
	Root    string
	Sources []string // may have wildcards
	Parents bool     // keeps the folders above each
}

// Unpack puts the archive that follows at the destination of a COPY.
type Unpack struct {
	// Dest is absolute. With a final slash it is a folder, which is made even for an empty archive.
	Dest  string
	Owner string // as after --chown; empty keeps the archive's
	Mode  *int64
	Lend  bool
}
