package audit

import (
	"context"
	"net"
	"slices"
	"strings"
	"sync"
)

// The journal is bounded, as the user's own programs may run on in the fork.
const (
	maxEntries = 4096
	maxEntry   = 8 << 10
)

// A journal has what has arrived at the decoys.
type journal struct {
	mu sync.Mutex
	// mark is that of the attempt in hand. What lacks it is not kept.
	mark       string
	entries    []entry
	open, peak int // connections that are not the web's
}

type entry struct{ place, text string }

// begin forgets the attempts before this one.
func (j *journal) begin(mark string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.mark, j.entries, j.peak = mark, nil, 0
}

func (j *journal) add(place, text string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.mark != "" && strings.Contains(text, j.mark) && len(j.entries) < maxEntries {
		j.entries = append(j.entries, entry{place, strings.Clone(text[:min(len(text), maxEntry)])})
	}
}

const resolverPlace = "the host's resolver"

// LookupSRV notes the name, and finds nothing.
func (j *journal) LookupSRV(_ context.Context, _, _, name string) (string, []*net.SRV, error) {
	j.add(resolverPlace, name)
	return "", nil, nil
}

// LookupTXT notes the name, and finds nothing.
func (j *journal) LookupTXT(_ context.Context, name string) ([]string, error) {
	j.add(resolverPlace, name)
	return nil, nil
}

// find returns the place where the mark arrived together with text, or "".
func (j *journal) find(text string) string {
	j.mu.Lock()
	defer j.mu.Unlock()
	if i := slices.IndexFunc(j.entries, func(e entry) bool { return strings.Contains(e.text, text) }); i >= 0 {
		return j.entries[i].place
	}
	return ""
}

// countConnection counts a connection until release is called.
func (j *journal) countConnection() (release func()) {
	count := func(change int) {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.open += change
		j.peak = max(j.peak, j.open)
	}
	count(+1)
	return func() { count(-1) }
}

func (j *journal) mostAtOnce() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.peak
}
