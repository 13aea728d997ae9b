package dockerfile

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"cohort/vm/guest/buildstep"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

func summarize(instruction string) string {
	text := strings.Join(strings.Fields(instruction), " ")
	if short := fmt.Sprintf("%.100s", text); short != text {
		text = short + "…"
	}
	return safetext.Line(text)
}

func unsupported(what string) error {
	return problem.New("Cohort cannot build with %.100s", safetext.Escaped(what)).
		Hint("Do without it. Or build the image yourself, and name that in cohort.toml")
}

func content(document parser.Heredoc) string {
	if document.Chomp {
		return parser.ChompHeredocContent(document.Content)
	}
	return document.Content
}

// withDocuments returns a line followed by its here-documents, as a shell reads them.
func withDocuments(line string, node *parser.Node) string {
	parts := []string{line}
	for _, document := range node.Heredocs {
		parts = append(parts, document.Content+document.Name)
	}
	return strings.Join(parts, "\n")
}

func (st *state) run(node *parser.Node, words []string) (step Step, err error) {
	run := &buildstep.Run{Argv: words, Env: st.variables.pairs(), Dir: st.dir, User: st.user}
	if !node.Attributes["json"] {
		line := words[0]
		if whole, _ := parser.ParseHeredoc(line); whole != nil && len(node.Heredocs) == 1 {
			if line = content(node.Heredocs[0]); strings.HasPrefix(line, "#!") {
				run.Script = line
			}
		} else {
			line = withDocuments(line, node)
		}
		if run.Argv = append(slices.Clone(st.shell), line); len(st.shell) == 0 {
			run.Argv = []string{"/bin/sh", "-c", line}
		}
	}
	for _, flag := range node.Flags {
		switch name, value, _ := strings.Cut(flag, "="); {
		case name == "--mount":
			copies, err := st.mount(node, mountOptions(value))
			if step.Copies = append(step.Copies, copies...); err != nil {
				return step, err
			}
		case name != "--network" && flag != "--security=sandbox": // The rules hold on any network.
			return step, unsupported("RUN " + flag)
		}
	}
	step.Run = run
	return step, st.words.spend(len(strings.Join(slices.Concat(run.Env, run.Argv), " ")))
}

func mountOptions(written string) map[string]string {
	options := map[string]string{"type": "bind"}
	for option := range strings.SplitSeq(written, ",") {
		name, value, hasValue := strings.Cut(option, "=")
		if options[strings.ToLower(name)] = value; !hasValue {
			options[strings.ToLower(name)] = "true"
		}
	}
	return options
}

// mount returns the copy that stands in for one, as a sandbox may be unable to mount.
func (st *state) mount(node *parser.Node, options map[string]string) (_ []Copy, err error) {
	from := options["from"]
	for name, value := range options {
		if options[name], err = st.word(value); err != nil {
			return nil, err
		}
	}
	target := cmp.Or(options["target"], options["dst"], options["destination"])
	c := Copy{To: buildstep.Unpack{Dest: st.absolute(target), Lend: true}}
	switch options["type"] {
	case "secret", "ssh":
		if options["required"] == "true" {
			return nil, unsupported("a mount of a required secret")
		}
		return nil, nil
	case "cache", "tmpfs":
		// A cache stays, as later steps may look for what it holds.
		c.To = buildstep.Unpack{Dest: c.To.Dest + "/", Owner: cmp.Or(options["uid"], st.user), Lend: options["type"] == "tmpfs"}
	case "bind":
		c.Sources = []string{cmp.Or(options["source"], options["src"], ".")}
		c.Stage, err = st.stageOf(node, from)
	default:
		return nil, unsupported("a mount of type " + options["type"])
	}
	if target == "" {
		return nil, errors.New("the mount has no target")
	}
	return []Copy{c}, err
}

// stageOf plans what --from names. It returns nil for the context.
func (st *state) stageOf(node *parser.Node, from string) (*int, error) {
	if from == "" {
		return nil, nil
	}
	i, err := st.add(st.source(node, from))
	return &i, err
}

// copies reads a COPY or an ADD.
func (st *state) copies(node *parser.Node, words []string, add bool) (copies []Copy, err error) {
	if len(words) < 2 {
		return nil, errors.New("it needs a source and a destination")
	}
	common, err := st.copyFlags(node)
	if err != nil {
		return nil, err
	}
	dest, err := st.word(words[len(words)-1])
	if err != nil {
		return nil, err
	}
	if common.To.Dest = st.absolute(dest); len(words) > 2 {
		common.To.Dest += "/"
	}
	documents, files := node.Heredocs, common
	for _, word := range words[:len(words)-1] {
		c := common
		if marker, _ := parser.ParseHeredoc(word); marker != nil && len(documents) > 0 {
			c.Stage, c.Inline = nil, &Inline{documents[0].Name, content(documents[0])}
			if documents[0].Expand {
				c.Inline.Text, err = st.words.document(c.Inline.Text, st.variables)
			}
			copies, documents = append(copies, c), documents[1:]
		} else if word, err = st.word(word); add && isRemote(word) {
			c.URL, err = word, checkURL(word)
			copies = append(copies, c)
		} else {
			files.Sources, files.Extract = append(files.Sources, word), add
		}
		if err != nil {
			return nil, err
		}
	}
	if len(files.Sources) > 0 {
		copies = append(copies, files)
	}
	return copies, nil
}

func isRemote(source string) bool {
	return strings.Contains(source, "://") || strings.HasPrefix(source, "git@")
}

func checkURL(source string) error {
	if u, err := url.Parse(source); err != nil || u.Scheme != "http" && u.Scheme != "https" || strings.HasSuffix(u.Path, ".git") {
		return unsupported("ADD " + source)
	}
	return nil
}

func (st *state) copyFlags(node *parser.Node) (c Copy, err error) {
	for _, flag := range node.Flags {
		name, written, _ := strings.Cut(flag, "=")
		value, err := st.word(written)
		if err != nil {
			return c, err
		}
		switch name {
		case "--from":
			if c.Stage, err = st.stageOf(node, written); err != nil {
				return c, err
			}
		case "--chown":
			c.To.Owner = value
		case "--chmod":
			mode, err := strconv.ParseUint(value, 8, 12)
			if c.To.Mode = new(int64(mode)); err != nil {
				return c, unsupported(flag + ", which is no octal mode")
			}
		case "--checksum":
			c.Checksum = value
		case "--exclude":
			c.Exclude = append(c.Exclude, value)
		case "--parents":
			c.Parents = value != "false"
		case "--link": // It only helps Docker's cache.
		default:
			return c, unsupported(node.Value + " " + flag)
		}
	}
	return c, nil
}
