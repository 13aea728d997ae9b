package image

import (
	"archive/tar"
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ulikunitz/xz"

	"cohort/vm/image/apt"
)

// fetchKernel writes Debian's cloud kernel and its modules into out.
func fetchKernel(ctx context.Context, archive *apt.Archive, out string) error {
	kernel, err := archive.Behind("linux-image-cloud-" + platform.Architecture)
	if err != nil {
		return err
	}
	files, err := kernel.Files(ctx)
	if err != nil {
		return err
	}
	err = create(filepath.Join(out, modulesFile), func(f *os.File) error {
		modules := moduleZip{archive: zip.NewWriter(f), paths: map[string]string{}, needs: map[string][]string{}}
		return errors.Join(unpackKernel(tar.NewReader(cancellable{ctx, files}), out, &modules), modules.close())
	})
	if err != nil {
		return fmt.Errorf("%s: %w", kernel.Name, err)
	}
	return writeModulesDisk(out)
}

func unpackKernel(files *tar.Reader, out string, modules *moduleZip) error {
	for {
		h, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		_, inModules, _ := strings.Cut(h.Name, "/lib/modules/")
		_, name, _ := strings.Cut(inModules, "/") // after the release
		switch {
		case h.Typeflag != tar.TypeReg:
		case strings.HasPrefix(path.Clean(h.Name), "boot/vmlinuz-"):
			err = create(filepath.Join(out, kernelFile), func(f *os.File) error {
				vmlinuz, err := io.ReadAll(files)
				return errors.Join(err, extractKernel(f, vmlinuz))
			})
		case name != "":
			err = modules.add(name, files)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", h.Name, err)
		}
	}
}

// A moduleZip collects a kernel's modules, and indexes them as depmod does in text.
type moduleZip struct {
	archive *zip.Writer
	paths   map[string]string   // by name
	needs   map[string][]string // each name's direct dependencies
	aliases []byte
}

func (z *moduleZip) add(name string, content io.Reader) (err error) {
	name, compressed := strings.CutSuffix(name, ".xz")
	if compressed {
		if content, err = xz.NewReader(content); err != nil {
			return err
		}
	}
	data, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	if path.Ext(name) == ".ko" {
		info, err := moduleInfo(data)
		if err != nil {
			return err
		}
		module := moduleName(name)
		z.paths[module] = name
		z.needs[module] = strings.FieldsFunc(strings.Join(info["depends"], ","), func(c rune) bool { return c == ',' })
		for _, alias := range info["alias"] {
			z.aliases = fmt.Appendf(z.aliases, "alias %s %s\n", alias, module)
		}
	}
	return storeInZip(z.archive, name, data)
}

func (z *moduleZip) close() error {
	var dep []byte
	for _, module := range slices.Sorted(maps.Keys(z.paths)) {
		order := z.loadOrder(module, map[string]bool{})
		slices.Reverse(order)
		dep = fmt.Appendf(dep, "%s: %s\n", order[0], strings.Join(order[1:], " "))
	}
	return errors.Join(storeInZip(z.archive, "modules.dep", dep), storeInZip(z.archive, "modules.alias", z.aliases), z.archive.Close())
}

// loadOrder returns the paths of all that a module needs, and then its own.
func (z *moduleZip) loadOrder(module string, seen map[string]bool) (order []string) {
	if seen[module] || z.paths[module] == "" {
		return nil
	}
	seen[module] = true
	for _, need := range z.needs[module] {
		order = append(order, z.loadOrder(moduleName(need), seen)...)
	}
	return append(order, z.paths[module])
}
