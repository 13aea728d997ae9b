package guest

import (
	"bytes"
	"iter"
	"math/bits"
	"slices"
	"strings"
	"time"

	"cohort/vm/link"
)

// complaints are the words with which shells and tools report each limit, without naming its setting.
// Each must be longer than stride.
var complaints = [...]struct {
	limit link.Limit
	words string
}{
	{link.Memory, "illed"}, {link.Memory, "SIGKILL"},
	{link.Processes, "temporarily unavailable"}, {link.Processes, "annot fork"}, {link.Processes, "new thread"}, {link.Processes, "EAGAIN"},
	{link.Disk, "o space left"}, {link.Disk, "ENOSPC"},
}

// All output is searched, so the search looks at only one pair of bytes in every stride.
// Wherever a complaint stands, one of its first stride pairs is among those.
const stride = 4

// pairs has bit stride*c+k set in [0][a] and [1][b] if complaint c has the bytes a, b at place k.
var pairs = func() (pairs [2][256]uint64) {
	for bit := range stride * len(complaints) {
		pair := complaints[bit/stride].words[bit%stride:]
		pairs[0][pair[0]] |= 1 << bit
		pairs[1][pair[1]] |= 1 << bit
	}
	return pairs
}()

// findComplaints yields the place and the limit of each complaint in output.
func findComplaints(output []byte) iter.Seq2[int, link.Limit] {
	return func(yield func(int, link.Limit) bool) {
		for i := 0; i < len(output)-1; i += stride {
			for found := pairs[0][output[i]] & pairs[1][output[i+1]]; found != 0; found &= found - 1 {
				bit := bits.TrailingZeros64(found)
				c, at := &complaints[bit/stride], i-bit%stride
				if at >= 0 && bytes.HasPrefix(output[at:], []byte(c.words)) && !yield(at, c.limit) {
					return
				}
			}
		}
	}
}

// A commentator adds the cause to a terminal's output, after the line on which a program
// complains of it. Only that tells in which terminal a shell's child has met a limit.
type commentator struct {
	limits   *limits
	suspects []link.Limit // that the line in hand complains of
	last     time.Time    // of a comment
	// isPlain reports whether the terminal shows lines, and no program's own layout.
	isPlain func() bool
}

func (c *commentator) comment(output []byte) []byte {
	c.limits.lookSoon()
	from := 0
	for at, limit := range findComplaints(output) {
		if !slices.Contains(c.suspects, limit) {
			c.suspects, from = append(c.suspects, limit), max(from, at)
		}
	}
	end := bytes.IndexByte(output[from:], '\n')
	if len(c.suspects) == 0 || end < 0 {
		return output
	}
	var text string
	if time.Since(c.last) > blameWithin && c.isPlain() { // A loop may complain without end.
		text = c.limits.explainRecent(c.suspects...)
	}
	if c.suspects = nil; text == "" {
		return output
	}
	c.last, end = time.Now(), from+end+1
	return slices.Concat(output[:end], forTerminal(text), output[end:])
}

func forTerminal(text string) []byte { return []byte(strings.ReplaceAll(text, "\n", "\r\n")) }
