package workspace

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// Report is what Pack or Extract did.
type Report struct {
	Files   int   // files and symlinks carried over, a repository's own included
	Bytes   int64 // their size
	Folders int   // that Extract was sent, and has made or found
	// Notes lists each file that was not carried over as one would expect. What
	// git ignores and what Options.Exclude names needs no note.
	Notes []Note
}

// A Note is about one path, relative to the project.
type Note struct {
	Path string
	Kind Kind
	// As is the name that a KeptBoth file got.
	As string
}

// Kind is what happened to a file.
type Kind int

// What Pack notes.
const (
	Secret        Kind = iota // stayed out
	Redacted                  // went in without its credentials
	SecretEdit                // a tracked secret went in as git has it, without the edits on disk
	TrackedSecret             // went in, as git holds it anyway
	Filtered                  // went in as git has it, since its filter may encrypt it
	Special                   // a socket, pipe or device stayed out
	Unreadable                // stayed out
	Subfolder                 // the project is part of a repository, and got only its own history
)

// What Extract notes.
const (
	KeptBoth  Kind = iota + Subfolder + 1 // the host has another file of that name
	Protected                             // refused: git or Cohort would obey it
	Unsafe                                // refused: a bad or unasked name, an escaping symlink, a hard link or a device
)

const howToInclude = "\nTo copy one as it is, add it to include under [workspace] in cohort.toml"

var kindTexts = map[Kind]string{
	Secret:        "Secrets stayed out of the sandbox: %s" + howToInclude,
	Redacted:      "Copied without their credentials: %s" + howToInclude,
	SecretEdit:    "Copied as git has them, since your edits may be secret: %s" + howToInclude,
	TrackedSecret: "The sandbox can read these secrets, because git tracks them: %s",
	Filtered:      "Copied as git has them, since their filter may encrypt them: %s" + howToInclude,
	Special:       "Sockets, pipes and devices stayed out: %s",
	Unreadable:    "Could not be read, and stayed out: %s",
	Subfolder:     "%s is part of a larger repository. The sandbox has this folder's history alone, under other commit ids",
	KeptBoth:      "Your files differ from the sandbox's, so both were kept: %s",
	Protected:     "Refused, since git or Cohort would obey them: %s",
	Unsafe:        "Refused for a bad or unasked name, or as a link that leads outside, a hard link or a device: %s",
}

// Warnings tells the user of the notes, in one message for each kind. Names
// are quoted, so the text is safe in a terminal.
func (r Report) Warnings() []string {
	names := map[Kind][]string{}
	for _, note := range r.Notes {
		name := strconv.Quote(note.Path)
		if note.As != "" {
			name += " as " + strconv.Quote(note.As)
		}
		names[note.Kind] = append(names[note.Kind], name)
	}
	var warnings []string
	for _, kind := range slices.Sorted(maps.Keys(names)) {
		warnings = append(warnings, fmt.Sprintf(kindTexts[kind], firstFew(names[kind])))
	}
	return warnings
}

func firstFew(all []string) string { return firstOf(all, 8) }

func firstOf(all []string, most int) string {
	list := strings.Join(all[:min(len(all), most)], ", ")
	if len(all) > most {
		list += fmt.Sprintf(" and %d more", len(all)-most)
	}
	return list
}

func listNames(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = strconv.Quote(name)
	}
	return firstFew(quoted)
}

func (r *Report) note(path string, kind Kind) {
	r.Notes = append(r.Notes, Note{Path: path, Kind: kind})
}

// size spells a number of bytes for a message.
func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
