package record

import (
	"crypto/sha256"
	"fmt"
	"hash"
	"strings"
	"sync"
)

// Text keeps the start of what is written to it. It is safe for concurrent use,
// as a command's stdin may still be read after it has ended.
type Text struct {
	mu   sync.Mutex
	head []byte
	size int64
	rest hash.Hash
}

func (t *Text) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	room := min(len(p), MaxText-len(t.head))
	t.head, t.size = append(t.head, p[:room]...), t.size+int64(len(p))
	if room < len(p) {
		if t.rest == nil {
			t.rest = sha256.New()
		}
		t.rest.Write(p[room:])
	}
	return len(p), nil
}

// Bytes returns the start, and whether that is all.
func (t *Text) Bytes() (head []byte, whole bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.head, t.rest == nil
}

// String has a digest of what was not kept, so that two texts still differ if that did.
func (t *Text) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := strings.ToValidUTF8(string(t.head), "\uFFFD")
	if text != string(t.head) {
		text += fmt.Sprintf("\n[not UTF-8, SHA-256 %.8x]\n", sha256.Sum256(t.head))
	}
	if t.rest != nil {
		text += fmt.Sprintf("\n[%d more bytes, SHA-256 %.8x]\n", t.size-MaxText, t.rest.Sum(nil))
	}
	return text
}
