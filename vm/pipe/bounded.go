package pipe

import (
	"errors"
	"io"
	"strings"
	"sync"
)

// A guest or another host decides how much it writes, so its output is kept only through these.

// Limit passes on Left bytes at most. The write that would pass more fails.
type Limit struct {
	To   io.Writer
	Left int64
}

func (l *Limit) Write(p []byte) (int, error) {
	if l.Left -= int64(len(p)); l.Overflowed() {
		return 0, errors.New("its output is too long")
	}
	return l.To.Write(p)
}

// Overflowed reports whether a write has failed for the limit.
func (l *Limit) Overflowed() bool { return l.Left < 0 }

// Head keeps the first Keep bytes, and drops the rest.
type Head struct {
	Keep int
	Full func() // if set, hears of each write that does not fit

	text strings.Builder
}

func (h *Head) Write(p []byte) (int, error) {
	room := h.Keep - h.text.Len()
	if h.text.Write(p[:min(len(p), room)]); len(p) > room && h.Full != nil {
		h.Full()
	}
	return len(p), nil
}

func (h *Head) String() string { return h.text.String() }

// Tail keeps the last 2 KiB, where a program says what went wrong. It is safe for concurrent use.
type Tail struct {
	mu  sync.Mutex
	end []byte
}

func (t *Tail) Write(p []byte) (int, error) {
	const kept = 2 << 10
	t.mu.Lock()
	defer t.mu.Unlock()
	t.end = append(t.end, p...)
	t.end = t.end[max(0, len(t.end)-kept):]
	return len(p), nil
}

// Lines returns the last n lines, without the space around them.
func (t *Tail) Lines(n int) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	lines := strings.Split(strings.TrimSpace(string(t.end)), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
