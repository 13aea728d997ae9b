package podimage

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"

	"cohort/vm"
	"cohort/vm/image"
)

// A layer is a tar in zstd, which containerd has read since 1.5. Its content is nil
// where only the registry has that.
type layer struct {
	Digest v1.Hash `json:"digest"`
	DiffID v1.Hash `json:"diff_id"`
	Size   int64   `json:"size"`

	content io.ReaderAt
}

// A filler writes the entries of a layer.
type filler func(*tar.Writer) error

// compress writes a layer into f, from an offset on. It tells meter of each byte before compression.
func compress(ctx context.Context, f *os.File, offset int64, meter io.Writer, fill filler) (layer, error) {
	plain, packed, out := sha256.New(), sha256.New(), io.NewOffsetWriter(f, offset)
	encoder, err := zstd.NewWriter(io.MultiWriter(out, packed), zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return layer{}, err
	}
	archive := tar.NewWriter(io.MultiWriter(cancellable{ctx}, encoder, plain, meter))
	if err = fill(archive); err == nil {
		err = archive.Close()
	}
	if closeErr := encoder.Close(); err == nil {
		err = closeErr
	}
	if err != nil {
		return layer{}, err
	}
	size, err := out.Seek(0, io.SeekCurrent)
	return layer{Digest: digestOf(packed), DiffID: digestOf(plain), Size: size, content: io.NewSectionReader(f, offset, size)}, err
}

func digestOf(sum hash.Hash) v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(sum.Sum(nil))}
}

// cancellable is a writer that keeps nothing, and fails once its context has ended.
type cancellable struct{ ctx context.Context }

func (c cancellable) Write(p []byte) (int, error) { return len(p), c.ctx.Err() }

// A folder is one of the host's that becomes a layer.
type folder struct {
	dir string
	at  string // its path in the pod
	// key is the same only for the same content at the same path.
	key   string
	title string // for people
}

func guestFolder(guest image.Image, name string) folder {
	at := path.Join(guestImages, name)
	return folder{dir: guest.Dir, at: at, key: at + "@" + guest.ID, title: "the guest's image"}
}

func (f folder) fill(archive *tar.Writer) error {
	root, err := os.OpenRoot(f.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := addFolders(archive, path.Dir(f.at)); err != nil {
		return err
	}
	return image.AddShared(archive, root.FS(), f.at[1:])
}

func (f folder) meter(report vm.Progress) *vm.Meter {
	m := &vm.Meter{Report: report, Text: "Compressing " + f.title}
	// What cannot be read is fill's to report.
	_ = fs.WalkDir(os.DirFS(f.dir), ".", func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			m.Total += info.Size()
		}
		return err
	})
	return m
}

// addFolders adds each absolute path with the folders above it. Every layer must
// repeat those, since the topmost decides a folder's owner and mode.
func addFolders(archive *tar.Writer, dirs ...string) error {
	added := map[string]bool{}
	for _, dir := range dirs {
		at := ""
		for name := range strings.SplitSeq(dir[1:], "/") {
			if at += "/" + name; added[at] {
				continue
			}
			added[at] = true
			h := &tar.Header{Typeflag: tar.TypeDir, Name: at[1:], Mode: 0o755}
			switch at {
			case Cache, guestImages, home:
				h.Uid, h.Gid = UserID, UserID
			case "/tmp", "/var/tmp":
				h.Mode = 0o1777
			}
			if err := archive.WriteHeader(h); err != nil {
				return err
			}
		}
	}
	return nil
}

func addFile(archive *tar.Writer, name string, mode int64, content []byte) error {
	if err := archive.WriteHeader(&tar.Header{Name: name, Mode: mode, Size: int64(len(content))}); err != nil {
		return err
	}
	_, err := archive.Write(content)
	return err
}

// addProgram puts a file beside Program. It gets no date, so that one build always has one digest.
func addProgram(archive *tar.Writer, name, from string) error {
	content, err := os.ReadFile(from)
	return errors.Join(err, addFile(archive, path.Join(path.Dir(Program), name)[1:], 0o755, content))
}
