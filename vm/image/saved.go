package image

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/zstd"

	"cohort/vm/image/rootfs"
	"cohort/vm/lazy"
	"cohort/vm/problem"
)

const howToSave = "Name a file from `docker save`, or an OCI layout as a folder or a tar"

var errSeveralImages = problem.New("it holds several images").Hint("Save the one that you want by itself")

// layoutFile matches all that an OCI layout needs.
var layoutFile = lazy.Compile(`^(index\.json|blobs/sha256/[0-9a-f]{64})$`)

// stamp changes whenever the saved image at name does, and takes no time to find.
func stamp(name string) (string, error) {
	info, err := os.Stat(name)
	if err == nil && info.IsDir() {
		info, err = os.Stat(filepath.Join(name, "index.json"))
	}
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("it is not a regular file")
	}
	if err != nil {
		return "", problem.New("%w", err).Hint(howToSave)
	}
	return fmt.Sprint(info.Size(), info.ModTime().UnixNano()), nil
}

// openSaved opens an image on this host. It may write limit bytes into scratch, twice.
func openSaved(ctx context.Context, name, scratch string, limit int64) (source, error) {
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		return openLayout(name)
	}
	name, err := decompress(ctx, name, filepath.Join(scratch, "saved.tar"), limit)
	if err != nil {
		return source{}, err
	}
	images, err := tarball.LoadManifest(func() (io.ReadCloser, error) { return os.Open(name) })
	switch {
	case len(images) > 1:
		return source{}, errSeveralImages
	case err == nil:
		img, err := tarball.ImageFromPath(name, nil)
		return source{Image: img}, err
	}
	dir := filepath.Join(scratch, "layout")
	if err := extractLayout(ctx, name, dir, limit); err != nil {
		return source{}, problem.New("%w", err).Hint(howToSave)
	}
	return openLayout(dir)
}

// decompress returns the name of a plain tar: from itself, or to.
func decompress(ctx context.Context, from, to string, limit int64) (string, error) {
	f, err := os.Open(from)
	if err != nil {
		return "", err
	}
	defer f.Close()
	var plain io.Reader
	switch filepath.Ext(from) {
	case ".gz", ".tgz":
		if plain, err = gzip.NewReader(f); err != nil {
			return "", err
		}
	case ".zst":
		decoder, err := zstd.NewReader(f, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return "", err
		}
		defer decoder.Close()
		plain = decoder
	default:
		return from, nil
	}
	_, err = saveFile(to, cancellable{ctx, plain}, limit)
	return to, err
}

func saveFile(name string, content io.Reader, limit int64) (int64, error) {
	f, err := os.Create(name)
	if err != nil {
		return 0, err
	}
	size, err := io.Copy(f, io.LimitReader(content, limit+1))
	if size > limit {
		err = rootfs.ErrTooLarge
	}
	return size, errors.Join(err, f.Close())
}

func extractLayout(ctx context.Context, name, dir string, limit int64) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := os.MkdirAll(filepath.Join(dir, "blobs", "sha256"), 0o700); err != nil {
		return err
	}
	for archive := tar.NewReader(cancellable{ctx, f}); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if member := path.Clean(h.Name); layoutFile().MatchString(member) {
			const perFile = 64 << 10 // so that empty ones run out too
			size, err := saveFile(filepath.Join(dir, member), archive, limit)
			if err != nil {
				return err
			}
			limit -= size + perFile
		}
	}
}

func openLayout(dir string) (source, error) {
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return source{}, problem.New("it holds no image").Hint(howToSave)
	}
	found := map[v1.Hash]v1.Image{}
	if err := findImages(index, found, 1); err != nil {
		return source{}, err
	}
	if len(found) > 1 {
		return source{}, errSeveralImages
	}
	for _, img := range found {
		return withSizes(img)
	}
	return source{}, problem.New("it holds no image for %s", platform).Hint("Use one that was built with --platform %s", platform)
}

// findImages adds the images for this platform, from indexes nested up to depth times.
func findImages(index v1.ImageIndex, found map[v1.Hash]v1.Image, depth int) error {
	manifest, err := index.IndexManifest()
	if err != nil {
		return err
	}
	for _, entry := range manifest.Manifests {
		switch {
		case entry.Platform != nil && !entry.Platform.Satisfies(platform):
		case entry.MediaType.IsImage():
			found[entry.Digest], err = index.Image(entry.Digest)
		case entry.MediaType.IsIndex() && depth > 0:
			var inner v1.ImageIndex
			if inner, err = index.ImageIndex(entry.Digest); err == nil {
				err = findImages(inner, found, depth-1)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
