package image

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cohort/vm"
	"cohort/vm/image/apt"
	"cohort/vm/image/rootfs"
)

// officialBase is Docker's official image of Node on Debian 13.
const officialBase = "node:22-trixie"

// officialVersion goes up with each change to what this recipe makes.
const officialVersion = 1

// official is the recipe of the default image for a host that cannot run
// mmdebstrap. It runs no program, so it needs no namespace and no right: it adds
// the files of the missing tools to base, and takes the kernel from base's archive.
type official struct{ base string }

func (o official) String() string { return o.base }

func (o official) name() string {
	sum := sha256.Sum256(fmt.Append(nil, debian{}.name(), officialVersion, o.base))
	return fmt.Sprintf("official-%s-%x", platform.Architecture, sum[:8])
}

func (official) check(context.Context) error { return nil }

func (o official) build(ctx context.Context, scratch, out string, report vm.Progress) error {
	report(vm.Step{Text: "Asking the registry for " + o.base})
	var m manifest
	src, err := openRemote(ctx, o.base)
	if err == nil {
		err = src.writeRoot(ctx, scratch, out, report, func(tree *rootfs.Tree, _ v1.Config) (err error) {
			if m.Registries, err = addToolsAndKernel(ctx, tree, out, report); err == nil {
				m.Settings, err = adapt(tree, v1.Config{User: "dev"}, "")
			}
			return err
		})
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return fmt.Errorf("cannot build the default image from %s: %w", o.base, err)
	}
	return seal(out, m, rootFile, modulesDisk)
}

// addToolsAndKernel adds tools and settings to tree, and writes the kernel into out.
func addToolsAndKernel(ctx context.Context, tree *rootfs.Tree, out string, report vm.Progress) (Registries, error) {
	report(vm.Step{Text: "Reading Debian's package index", Fraction: 0.6})
	archive, err := apt.Open(ctx, tree, platform.Architecture)
	if err != nil {
		return Registries{}, err
	}
	if err := addTools(ctx, tree, archive, partOf(report, 0.65, 0.75)); err != nil {
		return Registries{}, err
	}
	report(vm.Step{Text: "Downloading and unpacking the kernel", Fraction: 0.75})
	if err := fetchKernel(ctx, archive, out); err != nil {
		return Registries{}, err
	}
	npm, err1 := builtInURL(tree, npmDefinitions, `Definition\('registry', \{\s*default: '([^']+)'`)
	pip, err2 := builtInURL(tree, pipIndex, `(?m)^PyPI = PackageIndex\(\s*"([^"]+)"`)
	return Registries{Apt: archive.Mirrors, NPM: npm, Pip: pip + "simple"}, errors.Join(err1, err2, addSettings(tree), addDev(tree))
}

// Where npm and pip have their default registries. They cannot be run to be asked.
const (
	npmDefinitions = "/usr/local/lib/node_modules/npm/node_modules/@npmcli/config/lib/definitions/definitions.js"
	pipIndex       = "/usr/lib/python3/dist-packages/pip/_internal/models/index.py"
)

func builtInURL(tree *rootfs.Tree, name, pattern string) (string, error) {
	text, err := tree.ReadFile(name)
	match := regexp.MustCompile(pattern).FindSubmatch(text)
	if match == nil {
		return "", errors.Join(err, fmt.Errorf("its %s names no registry", name))
	}
	return string(match[1]), nil
}

// tools returns the packages of the other recipe, less those that this one does
// without: base has its own Node, and the guest loads modules by itself.
func tools() []string {
	script, _ := debianRecipe.ReadFile("debian/customize.sh") // it is embedded
	_, list, _ := strings.Cut(string(script), `packages="`)
	list, _, _ = strings.Cut(list, `"`)
	return slices.DeleteFunc(strings.Fields(list), func(name string) bool { return name == "nodejs" || name == "npm" || name == "kmod" })
}

// alternatives are the links that the tools' scripts would make.
var alternatives = map[string]string{"vim": "vim.basic", "vi": "vim.basic", "editor": "vim.basic", "pager": "less", "fd": "fdfind"}

func addTools(ctx context.Context, tree *rootfs.Tree, archive *apt.Archive, report vm.Progress) error {
	missing, err := archive.Missing(tools()...)
	if err != nil {
		return err
	}
	for i, p := range missing {
		report(vm.Step{Text: "Adding tools: " + p.Name, Fraction: float64(i) / float64(len(missing))})
		files, err := p.Files(ctx)
		if err != nil {
			return err
		}
		if err := tree.Apply(cancellable{ctx, files}); err != nil {
			return fmt.Errorf("%s: %w", p.Name, err)
		}
	}
	for name, program := range alternatives {
		err = errors.Join(err, tree.Symlink(program, "/usr/bin/"+name))
	}
	return err
}

// addSettings copies the other recipe's files.
func addSettings(tree *rootfs.Tree) error {
	const top = "debian/files"
	return fs.WalkDir(debianRecipe, top, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := debianRecipe.ReadFile(name)
		return errors.Join(err, tree.WriteFile(strings.TrimSuffix(name[len(top):], ".cohort"), text, 0))
	})
}

// addDev puts the user dev in place of the base's own user, who has the same id.
func addDev(tree *rootfs.Tree) error {
	const replaced, id = "node", 1000
	lines := map[string]string{
		"passwd": "dev:x:1000:1000::/home/dev:/bin/bash", "shadow": "dev:!:::::::", "group": "dev:x:1000:", "gshadow": "dev:!::",
		"subuid": "dev:100000:65536", "subgid": "dev:100000:65536",
	}
	for name, line := range lines {
		rows, err := readIDs(tree, "/etc/"+name)
		rows = slices.DeleteFunc(rows, func(row []string) bool { return row[fieldName] == replaced })
		if err := errors.Join(err, tree.Rewrite("/etc/"+name, append(rows, []string{line}).text())); err != nil {
			return err
		}
	}
	tree.Remove("/home/" + replaced)
	err := tree.Mkdir("/home/dev", 0o755, id, id)
	for _, name := range []string{".bashrc", ".profile"} {
		text, failure := tree.ReadFile("/etc/skel/" + name)
		err = errors.Join(err, failure, tree.WriteFile("/home/dev/"+name, text, id))
	}
	return err
}
