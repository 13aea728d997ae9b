// Package dockerfile turns a Dockerfile into the steps that build it, with every variable
// filled in. The file is hostile: nothing here runs anything or reads another file.
//
// The package holds no state and starts no goroutines.
package dockerfile

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// Scratch is the name of the image that has no files.
const Scratch = "scratch"

// maxStages bounds the sandboxes of one build, and the images that it pulls.
const maxStages = 32

var errTooManyStages = errors.New("the build needs more than " + strconv.Itoa(maxStages) + " stages and images")

// Options is what a project says of its build.
type Options struct {
	Name   string // of the file, for errors
	Target string // empty for the last stage
	Args   map[string]string
}

// A File is a parsed Dockerfile.
type File struct {
	Options
	words  *expander
	global variables // the arguments before the first FROM
	stages []*section
	target *section
	lines  []*parser.Node
}

// A section is a stage as it was written. An image that is only copied from is one with no instructions.
type section struct {
	from         *parser.Node
	name, image  string
	parent       *section // in place of image
	instructions []*parser.Node
}

// Parse reads a Dockerfile.
func Parse(text []byte, options Options) (*File, error) {
	f := &File{Options: options, global: platformArgs()}
	parsed, err := parser.Parse(bytes.NewReader(text))
	if err != nil {
		at := &parser.Node{StartLine: 1}
		if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 && len(located.Locations[0]) > 0 {
			at.StartLine = max(1, located.Locations[0][0].Start.Line)
		}
		return nil, f.errorAt(at, err)
	}
	f.words, f.lines = &expander{escape: parsed.EscapeToken}, parsed.AST.Children
	for _, node := range f.lines {
		switch keyword := strings.ToUpper(node.Value); {
		case keyword == "FROM":
			err = f.addStage(node)
		case f.target != nil:
			f.target.instructions = append(f.target.instructions, node)
		case keyword == "ARG":
			err = f.declare(node, f.global)
		default:
			err = fmt.Errorf("%.40q comes before the first FROM", node.Value)
		}
		if err != nil {
			return nil, f.errorAt(node, err)
		}
	}
	if options.Target != "" {
		f.target = f.stageNamed(options.Target)
	}
	if f.target == nil {
		return nil, problem.New("%s has no stage %.60q", safetext.Escaped(f.Name), cmp.Or(options.Target, "at all")).Hint("Name one with FROM IMAGE AS NAME, or correct the target in cohort.toml")
	}
	return f, nil
}

// Instructions returns each as it was written, with its here-documents and with no comment.
func (f *File) Instructions() (all []string) {
	if f.words.escape != parser.DefaultEscapeToken {
		all = append(all, "# escape="+string(f.words.escape))
	}
	for _, node := range f.lines {
		all = append(all, withDocuments(node.Original, node))
	}
	return all
}

// Version changes with the instructions and the options.
func (f *File) Version() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", f.Target, f.Args, f.Instructions())))
}

func platformArgs() variables {
	args := variables{"TARGETVARIANT": "", "BUILDVARIANT": ""}
	for _, side := range []string{"TARGET", "BUILD"} {
		args[side+"OS"], args[side+"ARCH"], args[side+"PLATFORM"] = "linux", runtime.GOARCH, "linux/"+runtime.GOARCH
	}
	return args
}

func (f *File) place(node *parser.Node) string {
	return safetext.Escaped(fmt.Sprintf("%s:%d", f.Name, node.StartLine))
}

// A mistake is an error that has its place already.
type mistake struct{ error }

func (m mistake) Unwrap() error { return m.error }

func (f *File) errorAt(node *parser.Node, err error) error {
	if _, placed := errors.AsType[mistake](err); placed {
		return err
	} else if problem.HintOf(err) != "" {
		return mistake{fmt.Errorf("%s: %w", f.place(node), err)}
	}
	return mistake{problem.New("%s: %.400s", f.place(node), safetext.Escaped(err.Error())).Hint("Correct the Dockerfile")}
}

func arguments(node *parser.Node) (words []string) {
	for next := node.Next; next != nil; next = next.Next {
		words = append(words, next.Value)
	}
	return words
}

func (f *File) addStage(node *parser.Node) (err error) {
	words := arguments(node)
	s := &section{from: node}
	if len(words) == 3 && strings.EqualFold(words[1], "AS") {
		s.name = words[2]
	} else if len(words) != 1 {
		return errors.New("FROM takes an image, and then only AS NAME")
	} else if len(f.stages) == 1000 {
		return errors.New("there are too many stages")
	}
	if s.image, err = f.words.word(words[0], f.global); err != nil {
		return err
	}
	s.parent = f.stageNamed(s.image)
	f.stages, f.target = append(f.stages, s), s
	return nil
}

func (f *File) stageNamed(name string) *section {
	for _, s := range f.stages {
		if name != "" && strings.EqualFold(s.name, name) {
			return s
		}
	}
	return nil
}

// source returns the stage that --from names, or else one that stands for an image.
func (f *File) source(node *parser.Node, from string) *section {
	if i, err := strconv.Atoi(from); err == nil && i >= 0 && i < len(f.stages) {
		return f.stages[i]
	}
	return cmp.Or(f.stageNamed(from), &section{from: node, image: from})
}

// Images lists those that the build starts from or copies from.
func (f *File) Images() ([]string, error) {
	var images []string
	needed := []*section{f.target}
	for i := 0; i < len(needed); i++ {
		s := needed[i]
		sources := []*section{s.parent}
		for _, node := range s.instructions {
			for _, from := range sourcesOf(node) {
				sources = append(sources, f.source(node, from))
			}
		}
		for _, source := range sources {
			if source != nil && !slices.ContainsFunc(needed, source.same) {
				needed = append(needed, source)
			}
			if len(needed) > maxStages {
				return nil, f.errorAt(s.from, errTooManyStages)
			}
		}
		if s.parent == nil && s.image != Scratch {
			if err := checkImage(s.image); err != nil {
				return nil, f.errorAt(s.from, err)
			}
			images = append(images, s.image)
		}
	}
	slices.Sort(images)
	return slices.Compact(images), nil
}

func (s *section) same(other *section) bool {
	return s == other || s.image == other.image && s.parent == other.parent && len(s.instructions)+len(other.instructions) == 0
}

// checkImage keeps a name from passing for a file of the host's, or for an image in its cache.
func checkImage(image string) error {
	if _, err := name.ParseReference(image); err != nil || strings.ContainsAny(image[:1], "/.~") || strings.Contains(image, " ") {
		return problem.New("%.200q is neither a stage nor an image's name", image).Hint("If it comes from an ARG, give that a value in [build.args]")
	}
	return nil
}

// sourcesOf returns what an instruction copies or mounts from.
func sourcesOf(node *parser.Node) (names []string) {
	if node.Next != nil && len(node.Next.Children) > 0 { // as after ONBUILD
		node = node.Next.Children[0]
	}
	for _, flag := range node.Flags {
		if from, ok := strings.CutPrefix(flag, "--from="); ok {
			names = append(names, from)
		} else if mount, ok := strings.CutPrefix(flag, "--mount="); ok {
			if options := mountOptions(mount); options["from"] != "" && options["type"] == "bind" {
				names = append(names, options["from"])
			}
		}
	}
	return names
}
