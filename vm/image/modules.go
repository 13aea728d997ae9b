package image

import (
	"archive/zip"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// linkKernel puts base's kernel into the folder out, with its modules as a disk
// that mounts itself. All images with that kernel share the files.
func (c *Cache) linkKernel(base Image, out string) error {
	if err := errors.Join(linkOrCopy(base.Kernel, filepath.Join(out, kernelFile)), linkOrCopy(base.Modules, filepath.Join(out, modulesFile))); err != nil {
		return err
	}
	for _, dir := range c.folders() {
		if other, err := Open(dir); err == nil && other.stored.Modules == base.stored.Modules && len(other.Layers) > 1 {
			return linkOrCopy(other.Layers[1], filepath.Join(out, modulesDisk))
		}
	}
	return writeModulesDisk(out)
}

// writeModulesDisk makes a volume of the zip of modules in dir.
func writeModulesDisk(dir string) error {
	modules, err := zip.OpenReader(filepath.Join(dir, modulesFile))
	if err != nil {
		return fmt.Errorf("cannot read the kernel's modules: %w", err)
	}
	defer modules.Close()
	release, err := kernelRelease(&modules.Reader)
	if err != nil {
		return fmt.Errorf("cannot read the kernel's modules: %w", err)
	}
	return create(filepath.Join(dir, modulesDisk), func(disk *os.File) error {
		return writeVolume(disk, modules, path.Join("/lib/modules", release))
	})
}

// kernelRelease returns what `uname -r` will say, which every module records.
func kernelRelease(modules *zip.Reader) (string, error) {
	for _, member := range modules.File {
		if path.Ext(member.Name) != ".ko" {
			continue
		}
		module, err := fs.ReadFile(modules, member.Name)
		if err != nil {
			return "", err
		}
		info, err := moduleInfo(module)
		release, _, _ := strings.Cut(strings.Join(info["vermagic"], " "), " ")
		if release != "" || err != nil {
			return release, err
		}
	}
	return "", errors.New("none names its kernel")
}

// moduleInfo returns what modinfo prints.
func moduleInfo(module []byte) (map[string][]string, error) {
	file, err := elf.NewFile(bytes.NewReader(module))
	if err != nil {
		return nil, err
	}
	section := file.Section(".modinfo")
	if section == nil {
		return nil, errors.New("it is no kernel module")
	}
	data, err := section.Data()
	info := map[string][]string{}
	for pair := range strings.SplitSeq(string(data), "\x00") {
		if key, value, _ := strings.Cut(pair, "="); value != "" {
			info[key] = append(info[key], value)
		}
	}
	return info, err
}
