// Package image builds and caches what a machine boots: a kernel, a read-only
// root and an initramfs. The root is Debian's, or that of any OCI image.
//
// All state is on disk. An image is one folder of files that never change, so
// it can be linked elsewhere and opened from there. Builders in any number of
// processes take turns through a lock file in the cache. No goroutine or child
// process outlives the call that started it.
package image

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cohort/vm"
	"cohort/vm/link"
	"cohort/vm/problem"
)

// The files of an image's folder.
const (
	manifestFile = "image.json"
	kernelFile   = "vmlinux"
	rootFile     = "root.ext4"
	modulesFile  = "modules.zip"
	modulesDisk  = "modules.ext4" // where the root has no modules
)

// formatVersion is the newest layout of an image's folder that Open reads.
const formatVersion = 1

// Image is a kernel and the root that goes with it. Its paths are absolute.
type Image struct {
	ID      string   // a hash of the content, in hex
	Arch    string   // as GOARCH spells it
	Dir     string   // the folder that holds every file
	Kernel  string   // uncompressed: an ELF, or an Image on arm64
	Layers  []string // read-only ext4 disks: the root, then any that mount themselves
	Modules string   // a zip of the kernel's modules, from which WriteInitramfs picks

	// Settings is what the root tells the guest in link.ImageFile. Without
	// them, programs run as uid 1000.
	Settings   *link.ImageSettings
	Registries Registries

	stored  manifest
	created time.Time
}

// Registries holds the URLs from which the image's package managers download,
// as each of them reported when the image was built.
type Registries struct {
	Apt []string `json:"apt"`
	NPM string   `json:"npm"`
	Pip string   `json:"pip"`
}

// manifest is the stored form of an Image. Its names are relative to the folder.
type manifest struct {
	Version    int        `json:"version"`
	ID         string     `json:"id"`
	Arch       string     `json:"arch"`
	Kernel     file       `json:"kernel"`
	Modules    file       `json:"modules"`
	Layers     []file     `json:"layers"`
	Registries Registries `json:"registries"`

	Settings *link.ImageSettings `json:"settings,omitempty"`
	// Source is the reference or path that an OCI image came from, Digest is that of
	// its configuration, and Stamp tells whether the file at the path has changed.
	Source string `json:"source,omitempty"`
	Digest string `json:"digest,omitempty"`
	Stamp  string `json:"stamp,omitempty"`
	// User replaces the image's own. Built means that Source is a Dockerfile, and Stamp a digest of the build's inputs.
	User  string `json:"user,omitempty"`
	Built bool   `json:"built,omitempty"`
	// Config is the OCI image's own. An earlier release did not keep it.
	Config *v1.Config `json:"config,omitempty"`
}

func (m manifest) origin() origin { return origin{m.Source, m.User, m.Built} }

type file struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// Open reads the image in dir, which a Cache or Image.Link made. It
// checks that every file has its full size, and reads none of them.
func Open(dir string) (Image, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return Image{}, err
	}
	m, err := readManifest(dir)
	if err != nil {
		return Image{}, err
	}
	for _, f := range append([]file{m.Kernel, m.Modules}, m.Layers...) {
		if err := f.check(dir); err != nil {
			return Image{}, fmt.Errorf("the image in %s is %w: %w", dir, vm.ErrDamaged, err)
		}
	}
	info, err := os.Stat(filepath.Join(dir, manifestFile))
	if err != nil {
		return Image{}, err
	}
	img := Image{
		ID:         m.ID,
		Arch:       m.Arch,
		Dir:        dir,
		Kernel:     filepath.Join(dir, m.Kernel.Name),
		Modules:    filepath.Join(dir, m.Modules.Name),
		Settings:   m.Settings,
		Registries: m.Registries,
		stored:     m,
		created:    info.ModTime(),
	}
	for _, layer := range m.Layers {
		img.Layers = append(img.Layers, filepath.Join(dir, layer.Name))
	}
	return img, nil
}

func readManifest(dir string) (manifest, error) {
	var m manifest
	data, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err != nil {
		return m, fmt.Errorf("no image in %s: %w", dir, err)
	}
	if err := json.Unmarshal(data, &m); err != nil {
		return m, fmt.Errorf("the image in %s is %w: %s: %w", dir, vm.ErrDamaged, manifestFile, err)
	}
	if m.Version > formatVersion {
		return m, problem.New("the image in %s was made by a newer Cohort (format %d)", dir, m.Version).Hint("Upgrade Cohort to use it")
	}
	if len(m.Layers) == 0 {
		return m, fmt.Errorf("the image in %s is %w: %s names no root", dir, vm.ErrDamaged, manifestFile)
	}
	return m, nil
}

func (f file) check(dir string) error {
	if !filepath.IsLocal(f.Name) {
		return fmt.Errorf("%s names the file %q", manifestFile, f.Name)
	}
	info, err := os.Stat(filepath.Join(dir, f.Name))
	if err != nil {
		return err
	}
	if info.Size() != f.Size {
		return fmt.Errorf("%s has %d bytes instead of %d", f.Name, info.Size(), f.Size)
	}
	return nil
}

// seal completes m for the files in dir and writes it, which makes dir an image.
func seal(dir string, m manifest, disks ...string) error {
	files, id, err := identify(dir, append([]string{kernelFile, modulesFile}, disks...))
	if err != nil {
		return err
	}
	m.Version, m.ID, m.Arch = formatVersion, id, platform.Architecture
	m.Kernel, m.Modules, m.Layers = files[0], files[1], files[2:]
	return create(filepath.Join(dir, manifestFile), func(f *os.File) error { return json.NewEncoder(f).Encode(m) })
}

// identify reads an image's files, and returns the id that they have together.
func identify(dir string, names []string) (files []file, id string, err error) {
	sum := sha256.New()
	for _, name := range names {
		f, err := describe(dir, name)
		if err != nil {
			return nil, "", err
		}
		files = append(files, f)
		fmt.Fprintln(sum, f.SHA256)
	}
	return files, hex.EncodeToString(sum.Sum(nil)), nil
}

func describe(dir, name string) (file, error) {
	f, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return file{}, err
	}
	defer f.Close()
	sum := sha256.New()
	size, err := io.Copy(sum, f)
	return file{Name: name, Size: size, SHA256: hex.EncodeToString(sum.Sum(nil))}, err
}

// Link gives the image a second life in dir, which it creates, so that it
// outlasts the cache. The files are hard links, or copies where the system
// refuses those: across file systems, or in a cache that another user owns.
// Open refuses what an interrupted Link leaves, and a new Link completes it.
func (i Image) Link(dir string) (Image, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return Image{}, err
	}
	paths := append([]string{i.Kernel, i.Modules}, i.Layers...)
	for _, from := range append(paths, filepath.Join(i.Dir, manifestFile)) {
		if err := linkOrCopy(from, filepath.Join(dir, filepath.Base(from))); err != nil {
			return Image{}, fmt.Errorf("cannot put the image in %s: %w", dir, err)
		}
	}
	return Open(dir)
}

func linkOrCopy(from, to string) error {
	if err := os.Remove(to); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if os.Link(from, to) == nil {
		return nil
	}
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	return create(to, func(dst *os.File) error {
		_, err := io.Copy(dst, src)
		return err
	})
}

// create makes a durable file that everyone may read and nobody may write.
func create(path string, fill func(*os.File) error) error {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	if err := fill(f); err != nil {
		f.Close()
		return err
	}
	return errors.Join(f.Chmod(0o444), f.Sync(), f.Close())
}
