package image

import (
	"archive/zip"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"

	"cohort/vm"
)

// debianRecipe decides all that the default image holds. Any edit to it makes
// every cache build again.
//
//go:embed all:debian
var debianRecipe embed.FS

// debian is the recipe of the default image.
type debian struct{}

func (debian) name() string {
	sum := sha256.New()
	fmt.Fprintln(sum, formatVersion)
	// Reading embedded files cannot fail.
	_ = fs.WalkDir(debianRecipe, ".", func(name string, _ fs.DirEntry, _ error) error {
		data, _ := debianRecipe.ReadFile(name)
		fmt.Fprintf(sum, "%q %q\n", name, data)
		return nil
	})
	return fmt.Sprintf("debian-%s-%x", runtime.GOARCH, sum.Sum(nil)[:8])
}

func (debian) check(ctx context.Context) error {
	if err := thisHost().check(); err != nil {
		return err
	}
	if unshared(ctx, filepath.Dir(debianKeyring), "true", io.Discard, io.Discard) != nil {
		return errors.New("building the image needs user and mount namespaces, which this host or container refuses")
	}
	return nil
}

func (debian) build(ctx context.Context, scratch, out string, report vm.Progress) error {
	log := newBuildLog(report)
	err := create(filepath.Join(out, rootFile), func(layer *os.File) error {
		return bootstrap(ctx, scratch, layer, log)
	})
	if err == nil {
		log.enter(stageSeal)
		err = finish(filepath.Join(scratch, "out"), out)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return explain(err, log.tail)
	}
	return nil
}

// bootstrap runs the recipe and turns the tar that it prints into an ext4 layer.
func bootstrap(ctx context.Context, scratch string, layer *os.File, log io.Writer) error {
	if err := copyRecipe(scratch); err != nil {
		return err
	}
	return runScript(ctx, scratch, "debian/bootstrap.sh", func(r io.Reader) error { return tar2ext4.Convert(r, layer) }, log)
}

// copyRecipe puts the recipe where the build's root, who is another user on the
// host, can read it and work beside it, whatever the umask.
func copyRecipe(scratch string) error {
	if err := os.CopyFS(scratch, debianRecipe); err != nil {
		return err
	}
	err := filepath.WalkDir(scratch, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.Chmod(path, 0o755)
		}
		return os.Chmod(path, 0o644)
	})
	return errors.Join(err, os.Chmod(scratch, 0o777))
}

// finish completes the image in out from what the recipe left in made.
func finish(made, out string) error {
	vmlinuz, err := os.ReadFile(filepath.Join(made, "vmlinuz"))
	if err != nil {
		return err
	}
	err = create(filepath.Join(out, kernelFile), func(f *os.File) error { return extractKernel(f, vmlinuz) })
	if err != nil {
		return err
	}
	err = create(filepath.Join(out, modulesFile), func(f *os.File) error {
		return zipModules(f, os.DirFS(filepath.Join(made, "modules")))
	})
	if err != nil {
		return err
	}
	answers := map[string][]string{"apt": nil, "npm": nil, "pip": nil}
	for tool := range answers {
		data, err := os.ReadFile(filepath.Join(made, tool))
		if err != nil {
			return err
		}
		if answers[tool] = strings.Fields(string(data)); len(answers[tool]) == 0 {
			return fmt.Errorf("the image's %s names no registry", tool)
		}
	}
	return seal(out, manifest{Registries: Registries{Apt: answers["apt"], NPM: answers["npm"][0], Pip: answers["pip"][0]}}, rootFile)
}

func zipModules(w io.Writer, modules fs.FS) error {
	archive := zip.NewWriter(w)
	err := fs.WalkDir(modules, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := fs.ReadFile(modules, name)
		if err != nil {
			return err
		}
		return storeInZip(archive, name, data)
	})
	return errors.Join(err, archive.Close())
}

// storeInZip compresses nothing, since every cold boot reads from the result.
func storeInZip(archive *zip.Writer, name string, data []byte) error {
	member, err := archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Store})
	if err != nil {
		return err
	}
	_, err = member.Write(data)
	return err
}
