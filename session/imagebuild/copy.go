package imagebuild

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"math"
	"path"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
	"github.com/moby/patternmatcher"

	"cohort/session/dockerfile"
	"cohort/vm/guest/buildstep"
	"cohort/vm/pipe"
)

// copy passes an archive from where c says to the stage to. The host opens no path in it.
func (b *build) copy(ctx context.Context, c dockerfile.Copy, from, to *stage) error {
	pack := buildstep.Pack{Root: "/", Sources: c.Sources, Parents: c.Parents}
	if c.FromContext() {
		if pack.Root = buildstep.Context; !to.hasContext {
			all := io.NewSectionReader(b.files.archive, 0, math.MaxInt64)
			if err := to.do(ctx, buildstep.Step{Unpack: &buildstep.Unpack{Dest: pack.Root + "/"}}, all, io.Discard); err != nil {
				return err
			}
			to.hasContext = true
		}
	}
	return pipe.Run(func(w io.Writer) (err error) {
		archive := tar.NewWriter(w)
		switch {
		case c.URL != "":
			err = b.download(ctx, to, c, archive)
		case c.Inline != nil:
			text := strings.NewReader(c.Inline.Text)
			err = addFile(archive, &tar.Header{Name: path.Base(c.Inline.Name), Mode: 0o644, Size: text.Size(), ModTime: time.Now()}, text)
		case len(c.Sources) > 0:
			err = pipe.Run(
				func(w io.Writer) error { return from.do(ctx, buildstep.Step{Pack: &pack}, nil, w) },
				func(r io.Reader) error { return relay(archive, r, c) })
		}
		if err != nil {
			return err
		}
		return archive.Close()
	}, func(r io.Reader) error { return to.do(ctx, buildstep.Step{Unpack: &c.To}, r, io.Discard) })
}

func addFile(archive *tar.Writer, h *tar.Header, content io.Reader) error {
	if err := archive.WriteHeader(h); err != nil {
		return err
	}
	_, err := io.Copy(archive, content)
	return err
}

// eachFile visits the entries of an archive.
func eachFile(r io.Reader, visit func(*tar.Header, io.Reader) error) error {
	for archive := tar.NewReader(r); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		} else if err := visit(h, archive); err != nil {
			return err
		}
	}
}

// relay leaves out what c excludes, and opens the archives that it extracts.
func relay(to *tar.Writer, from io.Reader, c dockerfile.Copy) error {
	excluded, err := patternmatcher.New(c.Exclude)
	if err != nil {
		return err
	}
	err = eachFile(from, func(h *tar.Header, content io.Reader) error {
		if skip, err := excluded.MatchesOrParentMatches(path.Clean(h.Name)); skip || err != nil {
			return err
		} else if c.Extract && h.Typeflag == tar.TypeReg && !strings.HasPrefix(h.Name, buildstep.InFolder) {
			return extract(to, h, bufio.NewReaderSize(content, sniffed))
		}
		return addFile(to, h, content)
	})
	if err == nil {
		_, err = io.Copy(io.Discard, from) // until the step has ended, whose status counts
	}
	return err
}

// sniffed is how much of a file tells whether it is an archive: more than a block of bzip2.
const sniffed = 2 << 20

// extract adds what a file holds if it is a tar, compressed or not, and else the file.
func extract(to *tar.Writer, h *tar.Header, content *bufio.Reader) error {
	head, _ := content.Peek(sniffed) // It may be shorter.
	plain, err := decompress(head, bytes.NewReader(head))
	if err == nil {
		_, err = tar.NewReader(plain).Next()
	}
	if err != nil {
		return addFile(to, h, content)
	} else if plain, err = decompress(head, content); err != nil {
		return err
	}
	return eachFile(plain, func(h *tar.Header, content io.Reader) error {
		switch h.Typeflag {
		case tar.TypeXGlobalHeader:
			return nil
		case tar.TypeGNUSparse:
			h.Typeflag = tar.TypeReg
		}
		h.Name, h.Format = buildstep.InFolder+h.Name, tar.FormatUnknown
		return addFile(to, h, content)
	})
}

// maxWindow bounds the memory that a stranger's archive can ask for. The strongest presets of xz and zstd fit.
const maxWindow = 128 << 20

func decompress(head []byte, r io.Reader) (io.Reader, error) {
	switch has := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }; {
	case has("\x1f\x8b"):
		return gzip.NewReader(r)
	case has("BZh"):
		return bzip2.NewReader(r), nil
	case has("\xfd7zXZ"):
		return xz.NewReader(r, maxWindow)
	case has("\x28\xb5\x2f\xfd"):
		return zstd.NewReader(r, zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderConcurrency(1)) // so that it needs no closing
	}
	return r, nil
}
