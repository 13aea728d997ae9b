package deck

import (
	"slices"
	"sync"
	"time"
)

const maxBuffers = 20

// shared is what outlasts a client and is the same for all of them.
type shared struct {
	mu       sync.Mutex
	seats    []*seat  // the one that was active last comes last
	buffers  []string // newest first
	reviewed time.Time
}

// A seat is one client's place in the order of activity. The client that was
// active last leads: the panes have the size that its terminal gives them.
type seat struct {
	*shared
	// promoted fires when the seat comes to lead because another has left.
	promoted chan struct{}
}

// newSeat returns a seat that does not count until it is claimed.
func (s *shared) newSeat() *seat { return &seat{s, make(chan struct{}, 1)} }

func (s *seat) claim() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seats = append(s.others(), s)
}

func (s *seat) leads() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.seats) > 0 && s.seats[len(s.seats)-1] == s
}

func (s *seat) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seats = s.others(); len(s.seats) > 0 {
		select {
		case s.seats[len(s.seats)-1].promoted <- struct{}{}:
		default:
		}
	}
}

func (s *seat) others() []*seat {
	return slices.DeleteFunc(s.seats, func(other *seat) bool { return other == s })
}

func (s *shared) addBuffer(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buffers = append([]string{text}, s.buffers[:min(len(s.buffers), maxBuffers-1)]...)
}

func (s *shared) listBuffers() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.buffers
}

// review notes that somebody has looked at the decisions up to now.
func (s *shared) review(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reviewed = now
}

func (s *shared) lastReview() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reviewed
}
