package dockerfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"cohort/vm/guest/buildstep"
	"cohort/vm/problem"
)

// defaultPath is Docker's, for an image that sets none.
const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// A Plan is all that a build does. Equal plans make equal images of equal files.
type Plan struct {
	// Stages has the target last, and each stage after those that it copies from.
	Stages []Stage
	Config v1.Config
}

// A Stage is the work of one sandbox. One that starts from another stage repeats that one's steps.
type Stage struct {
	Image string // or Scratch
	Steps []Step
}

// A Step is one instruction that changes files. Its copies come before its command.
type Step struct {
	// Place and Text say where it was written, and what. Both are fit for a terminal.
	Place, Text string `json:"-"`
	Copies      []Copy
	Run         *buildstep.Run
}

// A Copy brings files from the first of Stage, URL and Inline that is set, or else
// from the context. With no Sources either, it only makes its folder.
type Copy struct {
	Stage         *int // in Plan.Stages
	URL, Checksum string
	Inline        *Inline
	Sources       []string
	Parents       bool
	Exclude       []string
	// Extract has a source that is an archive unpacked.
	Extract bool
	To      buildstep.Unpack
}

// Inline is a here-document.
type Inline struct{ Name, Text string }

// FromContext reports whether the files are the project's.
func (c Copy) FromContext() bool { return c.Stage == nil && len(c.Sources) > 0 }

type planner struct {
	*File
	Plan
	images   []string
	configOf func(image string) (v1.Config, error)
	planned  []*section // as in Stages
	open     []*section // being planned now
}

// Plan works out the build. configOf returns the settings of one of the file's Images.
func (f *File) Plan(configOf func(image string) (v1.Config, error)) (Plan, error) {
	images, err := f.Images()
	if err != nil {
		return Plan{}, err
	}
	p := planner{File: f, images: images, configOf: configOf}
	_, err = p.add(f.target)
	return p.Plan, err
}

// add plans a stage once, and returns its number.
func (p *planner) add(s *section) (int, error) {
	if i := slices.IndexFunc(p.planned, s.same); i >= 0 {
		return i, nil
	} else if len(p.planned) >= maxStages { // An image's ONBUILD may ask for more than Images has seen.
		return 0, errTooManyStages
	}
	state, err := p.follow(s)
	if err != nil {
		return 0, err
	}
	p.planned, p.Stages = append(p.planned, s), append(p.Stages, state.Stage)
	p.Config = v1.Config{Env: state.env.pairs(), User: state.user, Labels: state.labels}
	return len(p.Stages) - 1, nil
}

// A state is a stage as far as it has been read.
type state struct {
	Stage
	*planner
	// env is the image's. variables has the arguments too, and of an ARG and an ENV the later wins.
	env, variables, labels variables
	user, dir              string
	shell                  []string
	triggers               []*parser.Node // for a stage that starts from this one
}

// follow reads a stage, after those that it starts from.
func (p *planner) follow(s *section) (_ *state, err error) {
	if slices.Contains(p.open, s) {
		return nil, p.errorAt(s.from, errors.New("this stage needs itself"))
	}
	p.open = append(p.open, s)
	defer func() { p.open = p.open[:len(p.open)-1] }()
	var st *state
	if s.parent != nil {
		st, err = p.follow(s.parent)
	} else {
		st, err = p.start(s)
	}
	if err != nil {
		return nil, p.errorAt(s.from, err)
	}
	instructions := s.instructions
	if strings.EqualFold(s.from.Value, "FROM") {
		instructions = slices.Concat(st.triggers, instructions)
	}
	st.triggers = nil
	maps.Copy(st.variables, st.env)
	for _, node := range instructions {
		if err := st.read(node); err != nil {
			return nil, p.errorAt(node, err)
		}
	}
	return st, nil
}

var otherArchNames = strings.NewReplacer("x86_64", "amd64", "x86-64", "amd64", "aarch64", "arm64")

func (p *planner) start(s *section) (_ *state, err error) {
	for _, flag := range s.from.Flags {
		if written, ok := strings.CutPrefix(flag, "--platform="); ok {
			if platform, _ := p.words.word(written, p.global); platform != "" && !strings.Contains(otherArchNames.Replace(platform), runtime.GOARCH) {
				return nil, problem.New("it is for %.40q, and this machine is linux/%s", platform, runtime.GOARCH).Hint("Remove --platform")
			}
		}
	}
	var config v1.Config
	if s.image != Scratch {
		if !slices.Contains(p.images, s.image) {
			return nil, problem.New("its ONBUILD needs the image %.200q, which the Dockerfile does not name", s.image).Hint("Start from another image")
		} else if config, err = p.configOf(s.image); err != nil {
			return nil, err
		}
	}
	st := &state{
		Stage: Stage{Image: s.image}, planner: p, env: variables{"PATH": defaultPath}, variables: variables{}, labels: variables{},
		user: config.User, dir: path.Join("/", config.WorkingDir), shell: config.Shell,
	}
	maps.Copy(st.labels, config.Labels)
	for _, pair := range config.Env {
		if name, value, ok := strings.Cut(pair, "="); ok {
			st.env[name] = value
		}
	}
	if len(config.OnBuild) > 0 {
		parsed, err := parser.Parse(strings.NewReader(strings.Join(config.OnBuild, "\n")))
		if err != nil {
			return nil, fmt.Errorf("its ONBUILD: %w", err)
		}
		for _, node := range parsed.AST.Children {
			node.StartLine, st.triggers = s.from.StartLine, append(st.triggers, node)
		}
	}
	return st, nil
}

func (st *state) word(text string) (string, error) { return st.words.word(text, st.variables) }

// absolute resolves a path in the image, and keeps what marks it as a folder.
func (st *state) absolute(written string) string {
	name := path.Join(st.dir, written)
	if path.IsAbs(written) {
		name = path.Clean(written)
	}
	if strings.HasSuffix(written, "/") || path.Base(written) == "." {
		name = strings.TrimSuffix(name, "/") + "/"
	}
	return name
}

func (st *state) read(node *parser.Node) (err error) {
	words, keyword := arguments(node), strings.ToUpper(node.Value)
	switch keyword {
	case "CMD", "ENTRYPOINT", "EXPOSE", "VOLUME", "HEALTHCHECK", "STOPSIGNAL", "MAINTAINER":
		return nil // A sandbox has no use for these.
	case "ARG", "ENV", "LABEL", "USER", "SHELL", "WORKDIR", "RUN", "COPY", "ADD", "ONBUILD":
		if len(words) == 0 {
			return fmt.Errorf("%s lacks its arguments", keyword)
		}
	default:
		return fmt.Errorf("%.40q is not an instruction", node.Value)
	}
	var step Step
	switch keyword {
	case "ARG":
		return st.declare(node, st.variables)
	case "ENV":
		return st.assign(words, st.env, st.variables)
	case "LABEL":
		return st.assign(words, st.labels)
	case "USER":
		st.user, err = st.word(words[0])
		return err
	case "SHELL":
		if st.shell = words; !node.Attributes["json"] {
			return errors.New(`SHELL takes a list, such as ["/bin/bash", "-c"]`)
		}
		return nil
	case "ONBUILD":
		for _, trigger := range node.Next.Children {
			trigger.StartLine, trigger.Heredocs, st.triggers = node.StartLine, node.Heredocs, append(st.triggers, trigger)
		}
		return nil
	case "WORKDIR":
		written, failure := st.word(words[0])
		st.dir, err = path.Clean(st.absolute(written)), failure
		step.Copies = []Copy{{To: buildstep.Unpack{Dest: st.dir + "/", Owner: st.user}}}
	case "RUN":
		step, err = st.run(node, words)
	default:
		step.Copies, err = st.copies(node, words, keyword == "ADD")
	}
	step.Place, step.Text = st.place(node), summarize(node.Original)
	st.Steps = append(st.Steps, step)
	return cmp.Or(err, st.words.spend(len(node.Original)+1024))
}

// assign takes triples of a name, a value and what parted them. No value sees another of its line.
func (st *state) assign(words []string, to ...variables) error {
	line := variables{}
	for triple := range slices.Chunk(words, 3) {
		name, err1 := st.word(triple[0])
		value, err2 := st.word(triple[1])
		if err := cmp.Or(err1, err2); err != nil {
			return err
		} else if name == "" {
			return errors.New("a name is empty")
		}
		line[name] = value
	}
	for _, scope := range to {
		maps.Copy(scope, line)
	}
	return nil
}
