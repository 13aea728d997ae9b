package podimage

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"cohort/vm"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

// maxDocument is far more than an index, a manifest or a configuration of ours takes.
const maxDocument = 1 << 20

// WriteFile writes the image as an OCI layout in a tar, which Source.File can name.
func WriteFile(ctx context.Context, file string, from Source, report vm.Progress) error {
	return realSuppliers().writeFile(ctx, file, from, report)
}

func (s suppliers) writeFile(ctx context.Context, file string, from Source, report vm.Progress) error {
	c, done, err := s.open(ctx, from, report)
	if err != nil {
		return err
	}
	defer done()
	return hostfs.Replace(file, 0o644, func(f *os.File) error { return writeArchive(io.MultiWriter(cancellable{ctx}, f), c) })
}

func writeArchive(w io.Writer, c contents) error {
	config, manifest, err := c.describe()
	if err != nil {
		return err
	}
	manifest.Platform = &v1.Platform{OS: "linux", Architecture: c.Facts.Arch}
	index, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{manifest.Descriptor}})
	archive := tar.NewWriter(w)
	err = errors.Join(err,
		addFile(archive, "oci-layout", 0o644, []byte(`{"imageLayoutVersion":"1.0.0"}`)),
		addFile(archive, "index.json", 0o644, index),
		addFolders(archive, "/blobs/sha256"),
	)
	if err != nil {
		return err
	}
	blobs := []blob{manifest, config}
	for _, l := range c.Layers {
		blobs = append(blobs, l.blob())
	}
	for _, b := range blobs {
		if err := archive.WriteHeader(&tar.Header{Name: blobPath(b.Digest), Mode: 0o644, Size: b.Size}); err != nil {
			return err
		}
		if _, err := io.Copy(archive, b.reader()); err != nil {
			return err
		}
	}
	return archive.Close()
}

func blobPath(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

// openArchive reads a file in place. The registry checks each layer against its digest.
func openArchive(file string) (_ contents, done func(), _ error) {
	const hint = "Name a release's cohort-VERSION-pod-linux-ARCH.tar, and check it against SHA256SUMS"
	f, err := os.Open(file)
	if err != nil {
		return contents{}, nil, problem.New("cannot read the pod's image: %w", err).Hint(hint)
	}
	c, err := readArchive(f)
	switch {
	case c.Facts.Version > factsVersion:
		err = problem.New("%s was made by a newer Cohort", file).Hint("Upgrade Cohort, or use the file of this release")
	case err != nil:
		err = problem.New("%s is not a pod's image: %w", file, err).Hint(hint)
	default:
		return c, func() { f.Close() }, nil
	}
	f.Close()
	return contents{}, nil, err
}

func readArchive(f *os.File) (c contents, err error) {
	files, err := listMembers(f)
	if err != nil {
		return c, err
	}
	var (
		index    v1.IndexManifest
		manifest v1.Manifest
		config   v1.ConfigFile
	)
	if err := files.decode("index.json", &index); err != nil {
		return c, err
	} else if len(index.Manifests) != 1 {
		return c, fmt.Errorf("it holds %d images", len(index.Manifests))
	}
	if err := files.decode(blobPath(index.Manifests[0].Digest), &manifest); err != nil {
		return c, err
	}
	if err := files.decode(blobPath(manifest.Config.Digest), &config); err != nil {
		return c, err
	}
	if json.Unmarshal([]byte(config.Config.Labels[factsLabel]), &c.Facts) != nil {
		return c, fmt.Errorf("it lacks the label %s", factsLabel)
	}
	if len(manifest.Layers) == 0 || len(manifest.Layers) != len(config.RootFS.DiffIDs) {
		return c, fmt.Errorf("it has %d layers, and its configuration lists %d", len(manifest.Layers), len(config.RootFS.DiffIDs))
	}
	for i, l := range manifest.Layers {
		content := files[blobPath(l.Digest)]
		if content == nil || content.Size() != l.Size || l.MediaType != types.OCILayerZStd {
			return c, fmt.Errorf("its layer %d is missing or was changed", i+1)
		}
		c.Layers = append(c.Layers, layer{Digest: l.Digest, DiffID: config.RootFS.DiffIDs[i], Size: l.Size, content: content})
	}
	return c, nil
}

// members are the files of a tar, by name.
type members map[string]*io.SectionReader

func listMembers(f *os.File) (members, error) {
	files := members{}
	for archive := tar.NewReader(f); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return nil, err
		}
		offset, err := f.Seek(0, io.SeekCurrent) // The reader has no buffer.
		if err != nil {
			return nil, err
		}
		files[path.Clean(h.Name)] = io.NewSectionReader(f, offset, h.Size)
	}
}

func (m members) decode(name string, into any) error {
	if m[name] == nil {
		return fmt.Errorf("it lacks %s", name)
	}
	return json.NewDecoder(io.NewSectionReader(m[name], 0, maxDocument)).Decode(into)
}
