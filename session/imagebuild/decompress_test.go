package imagebuild

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

func unpacked(packed []byte) ([]byte, error) {
	r, err := decompress(packed, bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

func TestAnArchiveCannotAskForTheHostsMemory(t *testing.T) {
	text := bytes.Repeat([]byte("text "), 100_000)
	var asXZ, asZstd bytes.Buffer
	xzWriter, _ := xz.NewWriter(&asXZ)
	zstdWriter, _ := zstd.NewWriter(&asZstd)
	for _, w := range []io.WriteCloser{xzWriter, zstdWriter} {
		_, _ = w.Write(text)
		w.Close()
	}
	for name, test := range map[string]struct {
		packed []byte
		widen  func([]byte) // to 256 MiB
	}{
		"xz": {asXZ.Bytes(), func(b []byte) {
			block := b[12:24]
			block[4] = 32
			binary.LittleEndian.PutUint32(block[8:], crc32.ChecksumIEEE(block[:8]))
		}},
		"zstd": {asZstd.Bytes(), func(b []byte) { b[5] = (28 - 10) << 3 }},
	} {
		if got, err := unpacked(test.packed); err != nil || !bytes.Equal(got, text) {
			t.Errorf("%s: got %d bytes, %v", name, len(got), err)
		}
		test.widen(test.packed)
		if _, err := unpacked(test.packed); err == nil {
			t.Errorf("%s: a window of 256 MiB was accepted", name)
		} else {
			t.Log(err)
		}
	}
}
