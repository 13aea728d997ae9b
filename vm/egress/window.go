package egress

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"cohort/vm/lazy"
	"cohort/vm/lease"
)

// This file keeps a byte range from cutting an echo into pieces that the
// scrubber would not know. The server is asked for more on both sides, and the
// range is cut from that after scrubbing.

// rangeMargin is the longest echo: a secret in which every byte is URL-encoded.
const rangeMargin = 3 * lease.MaxSecretBytes

const omitted = -1

// A window is the one byte range that the guest asked for. With first omitted,
// last counts bytes from the end.
type window struct{ first, last int64 }

var oneRange = lazy.Compile(`^(?i:bytes)=(\d{0,18})-(\d{0,18})$`)

func asksForBytes(header http.Header) bool {
	return header["Range"] != nil && strings.Contains(strings.ToLower(strings.Join(header["Range"], ",")), "bytes")
}

// widenRange adds the margins to a GET's byte range, and returns it as it was.
// Anything but one valid range is dropped, as any server may do.
func widenRange(header http.Header) *window {
	parts := oneRange().FindStringSubmatch(strings.Join(header["Range"], ","))
	delete(header, "Range")
	if parts == nil {
		return nil
	}
	position := func(digits string) int64 {
		if n, err := strconv.ParseInt(digits, 10, 64); err == nil {
			return n
		}
		return omitted
	}
	w := &window{position(parts[1]), position(parts[2])}
	switch {
	case w.first == omitted && w.last != omitted:
		header.Set("Range", fmt.Sprintf("bytes=-%d", w.last+rangeMargin))
	case w.first != omitted && w.last == omitted:
		header.Set("Range", fmt.Sprintf("bytes=%d-", max(0, w.first-rangeMargin)))
	case w.first != omitted && w.first <= w.last:
		header.Set("Range", fmt.Sprintf("bytes=%d-%d", max(0, w.first-rangeMargin), w.last+rangeMargin))
	default:
		return nil
	}
	return w
}

// within returns the window's place in a body that the server sent up to end.
func (w window) within(end int64) (first, last int64) {
	switch {
	case w.first == omitted:
		return max(0, end-w.last+1), end
	case w.last == omitted:
		return w.first, end
	}
	return w.first, min(w.last, end)
}

// sendWindow cuts the guest's range out of the server's wider one. As with
// respond, an error means that nothing has been sent.
func (x *exchange) sendWindow(resp *http.Response) error {
	var start, end int64
	var size string
	_, err := fmt.Sscanf(x.w.Header().Get("Content-Range"), "bytes %d-%d/%s", &start, &end, &size)
	first, last := x.window.within(end)
	if err != nil || start < 0 || start > first {
		return errors.New("the server sent another range than it was asked for")
	}
	header := x.w.Header()
	for _, name := range []string{"Content-Md5", "Content-Digest"} { // of the wider range
		delete(header, name)
	}
	if first > last {
		header.Set("Content-Range", "bytes */"+size)
		header.Set("Content-Length", "0")
		x.w.WriteHeader(http.StatusRequestedRangeNotSatisfiable)
		return nil
	}
	header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", first, last, size))
	header.Set("Content-Length", strconv.FormatInt(last-first+1, 10))
	x.w.WriteHeader(http.StatusPartialContent)

	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	scrubbing, at := x.scrubber.SameLength().Stream(), start
	err = eachPiece(resp.Body, uint64(end-start+1), buf[:], func(piece []byte, final bool) error {
		piece = scrubbing.Next(piece, final)
		offset := func(position int64) int64 { return min(max(position-at, 0), int64(len(piece))) }
		wanted := piece[offset(first):offset(last+1)]
		at += int64(len(piece))
		return x.send(wanted, at <= last)
	})
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	return nil
}
