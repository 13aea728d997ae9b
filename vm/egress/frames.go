package egress

import (
	"io"
	"net/http"
)

const maxUploadFrame = 32 << 10

// inSmallFrames has a request's body sent in pieces. An HTTP/2 connection keeps room for the largest
// frame that it has written, up to 512 KiB, and each sandbox has a connection of its own to its model.
func inSmallFrames(req *http.Request) *http.Request {
	if req.Body == nil || req.Body == http.NoBody || req.ContentLength > 0 && req.ContentLength <= maxUploadFrame {
		return req
	}
	small := *req
	small.Body = smallReads{req.Body}
	return &small
}

type smallReads struct{ io.ReadCloser }

func (r smallReads) Read(p []byte) (int, error) {
	return r.ReadCloser.Read(p[:min(len(p), maxUploadFrame)])
}
