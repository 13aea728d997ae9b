package egress

import (
	"bytes"
	"io"
	"testing"
)

func TestALargeBodyGoesWholeInSmallFrames(t *testing.T) {
	body := noise(1 << 20)
	req := inSmallFrames(request("POST https://api.test/", bytes.NewReader(body)))
	first := make([]byte, len(body))
	n := must(req.Body.Read(first))
	equal(t, "the first piece", n, maxUploadFrame)
	equal(t, "whole", bytes.Equal(append(first[:n], must(io.ReadAll(req.Body))...), body), true)
}
