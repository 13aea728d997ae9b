package apt

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/ulikunitz/xz"
	"pault.ag/go/debian/version"
)

// A paragraph is the fields of one record in a control file.
type paragraph string

func paragraphs(text []byte) iter.Seq[paragraph] {
	return func(yield func(paragraph) bool) {
		for part := range strings.SplitSeq(string(text), "\n\n") {
			if !yield(paragraph(part)) {
				return
			}
		}
	}
}

// field returns a value with the lines that continue it.
func (p paragraph) field(name string) string {
	_, rest, _ := strings.Cut("\n"+string(p), "\n"+name+":")
	end := 0
	for line := range strings.Lines(rest) {
		if end > 0 && line[0] != ' ' && line[0] != '\t' {
			break
		}
		end += len(line)
	}
	return strings.TrimSpace(rest[:end])
}

func (p paragraph) words(name string) []string { return strings.Fields(p.field(name)) }

// relations returns the packages that a field such as Depends names, each with
// its alternatives and without its version.
func (p paragraph) relations(name string) (all [][]string) {
	for relation := range strings.SplitSeq(p.field(name), ",") {
		var choices []string
		for choice := range strings.SplitSeq(relation, "|") {
			if words := strings.FieldsFunc(choice, func(c rune) bool { return strings.ContainsRune(" \n(:", c) }); len(words) > 0 {
				choices = append(choices, words[0])
			}
		}
		if len(choices) > 0 {
			all = append(all, choices)
		}
	}
	return all
}

// names returns the package's own name and those that it provides.
func (p paragraph) names() []string {
	return append(slices.Concat(p.relations("Provides")...), p.field("Package"))
}

func installedNames(status []byte) map[string]bool {
	installed := map[string]bool{}
	for record := range paragraphs(status) {
		if strings.HasSuffix(record.field("Status"), " installed") {
			for _, name := range record.names() {
				installed[name] = true
			}
		}
	}
	return installed
}

// Package is one version of a package.
type Package struct {
	Name   string
	mirror string
	record paragraph
}

// offer keeps p if it is the newest of its name.
func (a *Archive) offer(p Package) {
	if old, known := a.packages[p.Name]; known {
		was, _ := version.Parse(old.record.field("Version")) // a malformed one is the oldest
		now, _ := version.Parse(p.record.field("Version"))
		if version.Compare(now, was) <= 0 {
			return
		}
	}
	a.packages[p.Name] = p
}

// Missing returns the named packages and all that they depend on, less what the
// root has. One release of Debian keeps its interfaces, so versions are not compared.
func (a *Archive) Missing(names ...string) ([]Package, error) {
	var missing []Package
	var wanted [][]string
	for _, name := range names {
		wanted = append(wanted, []string{name})
	}
	chosen := map[string]bool{}
	for ; len(wanted) > 0; wanted = wanted[1:] {
		if slices.ContainsFunc(wanted[0], func(name string) bool { return a.installed[name] || chosen[name] }) {
			continue
		}
		p, err := a.first(wanted[0])
		if err != nil {
			return nil, err
		}
		for _, name := range p.record.names() {
			chosen[name] = true
		}
		missing = append(missing, p)
		wanted = slices.Concat(wanted, p.record.relations("Pre-Depends"), p.record.relations("Depends"))
	}
	return missing, nil
}

// Behind returns the package that a metapackage stands for.
func (a *Archive) Behind(meta string) (Package, error) {
	p, err := a.first([]string{meta})
	if err != nil {
		return Package{}, err
	}
	return a.first(slices.Concat(p.record.relations("Depends")...))
}

// first prefers a package of one of the names to one that provides it.
func (a *Archive) first(names []string) (Package, error) {
	for _, name := range names {
		if p, known := a.packages[name]; known {
			return p, nil
		}
	}
	var provider Package
	for _, p := range a.packages {
		provides := slices.ContainsFunc(p.record.names(), func(name string) bool { return slices.Contains(names, name) })
		if provides && (provider.Name == "" || p.Name < provider.Name) {
			provider = p
		}
	}
	if provider.Name == "" {
		return Package{}, fmt.Errorf("the archive has no package %s", strings.Join(names, " or "))
	}
	return provider, nil
}

// Files downloads the package and returns the tar of its files.
func (p Package) Files(ctx context.Context) (io.Reader, error) {
	deb, err := fetch(ctx, p.mirror+p.record.field("Filename"), p.record.field("Size"), p.record.field("SHA256"))
	if err != nil {
		return nil, err
	}
	// A package is an ar archive. Each member has a header, and an even length.
	const nameEnd, sizeAt, sizeEnd, headerSize = 16, 48, 58, 60
	for rest := bytes.TrimPrefix(deb, []byte("!<arch>\n")); len(rest) >= headerSize; {
		size, err := strconv.Atoi(string(bytes.TrimSpace(rest[sizeAt:sizeEnd])))
		if err != nil || size < 0 || size > len(rest)-headerSize {
			break
		}
		member := bytes.NewReader(rest[headerSize : headerSize+size])
		switch string(bytes.TrimRight(rest[:nameEnd], " /")) {
		case "data.tar":
			return member, nil
		case "data.tar.xz":
			return xz.NewReader(member)
		}
		rest = rest[min(len(rest), headerSize+size+size%2):]
	}
	return nil, fmt.Errorf("the package %s has no data.tar or data.tar.xz", p.Name)
}
