package link

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"testing/iotest"
	"testing/synctest"
)

func TestAQuietLinkGivesBackABurstsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := connect(t, newTestServer(t).dial, nil)
		expectEcho(t, client, noise(1, 1<<20))
		for range 2 {
			synctest.Wait()
			expectEcho(t, client, []byte("key"))
		}
		synctest.Wait()
		s := client.mux.stream
		if kept, out, in := s.kept.Cap(), s.carrier.buf, s.carrier.frames.in.burst; kept > quietSize || out != nil || in != nil {
			t.Errorf("it has room for %d bytes to keep, a buffer to write: %v, and a large one to read: %v", kept, out != nil, in != nil)
		}
	})
}

func TestAReadBufferLosesNothingAsItChangesSize(t *testing.T) {
	sizes := []int{1, quietSize, 7, quietSize + 1, maxFrame, 3, 3, maxFrame, maxFrame, quietSize - 1, 2}
	data := noise(2, 8*maxFrame)
	for _, from := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader, func(r io.Reader) io.Reader { return r }} {
		b, left := readBuffer{from: from(bytes.NewReader(data))}, data
		for i := 0; len(left) > 0; i++ {
			n := min(sizes[i%len(sizes)], len(left))
			if got, err := b.peek(n); err != nil || !bytes.Equal(got, left[:n]) {
				t.Fatalf("%d bytes before the end, %d came wrong: %v", len(left), n, err)
			}
			b.discard(n)
			left = left[n:]
		}
		if _, err := b.peek(1); !errors.Is(err, io.EOF) {
			t.Fatalf("the end is %v", err)
		}
	}
}
