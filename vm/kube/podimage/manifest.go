package podimage

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const (
	// factsLabel is the label that holds an image's facts, in JSON.
	factsLabel = "cohort.pod"
	// factsVersion goes up when an older Cohort could not use the image.
	factsVersion = 1
)

// facts is what an image says of itself.
type facts struct {
	Version int `json:"version"`
	Installed
	// DefaultName is the default guest image's folder.
	DefaultName string `json:"default_name,omitempty"`
	DefaultID   string `json:"default_id,omitempty"`
}

// contents decide an image's digest.
type contents struct {
	Facts  facts   `json:"facts"`
	Layers []layer `json:"layers"`
}

// A blob is anything that a registry or an archive keeps under its digest.
type blob struct {
	v1.Descriptor
	content io.ReaderAt
}

func (b blob) reader() io.Reader { return io.NewSectionReader(b.content, 0, b.Size) }

func (l layer) blob() blob {
	return blob{v1.Descriptor{MediaType: types.OCILayerZStd, Digest: l.Digest, Size: l.Size}, l.content}
}

func jsonBlob(kind types.MediaType, value any) (blob, error) {
	data, err := json.Marshal(value)
	sum := sha256.New()
	sum.Write(data)
	return blob{v1.Descriptor{MediaType: kind, Digest: digestOf(sum), Size: int64(len(data))}, bytes.NewReader(data)}, err
}

// describe returns the two documents that make an image of the layers.
func (c contents) describe() (config, manifest blob, err error) {
	label, err := json.Marshal(c.Facts)
	if err != nil {
		return blob{}, blob{}, err
	}
	file := v1.ConfigFile{
		OS: "linux", Architecture: c.Facts.Arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User:       fmt.Sprintf("%d:%[1]d", UserID),
			Env:        []string{"PATH=/usr/local/bin:/usr/bin:/usr/sbin", "HOME=" + home, "COHORT_CACHE=" + Cache},
			Cmd:        []string{Program, "version"},
			WorkingDir: "/",
			Labels:     map[string]string{factsLabel: string(label)},
		},
	}
	list := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1}
	for _, l := range c.Layers {
		file.RootFS.DiffIDs = append(file.RootFS.DiffIDs, l.DiffID)
		list.Layers = append(list.Layers, l.blob().Descriptor)
	}
	if config, err = jsonBlob(types.OCIConfigJSON, file); err != nil {
		return blob{}, blob{}, err
	}
	list.Config = config.Descriptor
	manifest, err = jsonBlob(types.OCIManifestSchema1, list)
	return config, manifest, err
}
