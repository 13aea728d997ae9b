package egress

import (
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"cohort/vm/problem"
)

type decodeFunc func(io.Reader) (io.ReadCloser, error)

var decoders = map[string]decodeFunc{
	"gzip":    decodeGzip,
	"x-gzip":  decodeGzip,
	"deflate": zlib.NewReader,
	"br":      func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(brotli.NewReader(r)), nil },
	"zstd": func(r io.Reader) (io.ReadCloser, error) {
		decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20)) // HTTP's limit
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	},
}

func decodeGzip(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) }

// codingOf returns a body's Content-Encoding, or "" if it has none.
func codingOf(header http.Header) string {
	coding := strings.ToLower(strings.Join(header["Content-Encoding"], ","))
	if coding == "identity" {
		return ""
	}
	return coding
}

// decode opens a request's body.
func decode(coding string, body io.Reader) (io.ReadCloser, error) {
	if coding == "" {
		return io.NopCloser(body), nil
	}
	if open := decoders[coding]; open != nil {
		if decoder, err := open(body); err == nil {
			return decoder, nil
		}
	}
	return nil, problem.New("the body is compressed in a way that cannot be judged").Hint("Send it plain, or with one of gzip, deflate, br and zstd")
}
