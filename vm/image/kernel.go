package image

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
)

// Offsets in a bzImage, from the x86 boot protocol.
const (
	bzSetupSectors  = 0x1f1
	bzMagic         = 0x202
	bzPayloadOffset = 0x248
	bzPayloadLength = 0x24c
	bzHeaderEnd     = 0x250
)

// arm64Magic is the offset of the mark in an arm64 Image.
const arm64Magic = 0x38

// extractKernel writes the ELF inside a bzImage. Booting that spares the guest
// the decompression, and Firecracker takes nothing else. An arm64 Image is not
// compressed, and is written as it is.
func extractKernel(w io.Writer, bzImage []byte) error {
	if len(bzImage) > arm64Magic && bytes.HasPrefix(bzImage[arm64Magic:], []byte("ARM\x64")) {
		_, err := w.Write(bzImage)
		return err
	}
	if len(bzImage) < bzHeaderEnd || !bytes.HasPrefix(bzImage[bzMagic:], []byte("HdrS")) {
		return errors.New("the kernel is not a bzImage")
	}
	start := (int(bzImage[bzSetupSectors])+1)*512 + int(binary.LittleEndian.Uint32(bzImage[bzPayloadOffset:]))
	// The payload's last four bytes are its unpacked size, not part of the stream.
	end := start + int(binary.LittleEndian.Uint32(bzImage[bzPayloadLength:])) - 4
	if end < start || end > len(bzImage) {
		return errors.New("the kernel is cut short")
	}
	payload, err := zstd.NewReader(bytes.NewReader(bzImage[start:end]), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer payload.Close()
	if _, err := payload.WriteTo(w); err != nil {
		return fmt.Errorf("cannot unpack the kernel: %w", err)
	}
	return nil
}
