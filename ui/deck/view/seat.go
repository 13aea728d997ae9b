package view

import (
	"slices"
	"sync"
	"sync/atomic"
)

const maxBuffers = 20

// Shared is what outlasts a client and is the same for all of them. Any goroutine may use it.
type Shared struct {
	Reviewed atomic.Int64 // when somebody last looked at the decisions, in Unix nanoseconds

	mu      sync.Mutex
	seats   []Seat   // the one that was active last comes last
	buffers []string // newest first
}

// A Seat stands for one client. The client that was active last leads: the panes have the
// size that its terminal gives them. The channel fires when it comes to lead because another has left.
type Seat chan struct{}

// Claim makes a seat the one that leads.
func (s *Shared) Claim(seat Seat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seats = append(slices.DeleteFunc(s.seats, func(other Seat) bool { return other == seat }), seat)
}

// Leads reports whether a seat was claimed last.
func (s *Shared) Leads(seat Seat) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.seats) > 0 && s.seats[len(s.seats)-1] == seat
}

// Leave removes a seat, and tells the one that leads then.
func (s *Shared) Leave(seat Seat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seats = slices.DeleteFunc(s.seats, func(other Seat) bool { return other == seat }); len(s.seats) > 0 {
		select {
		case s.seats[len(s.seats)-1] <- struct{}{}:
		default:
		}
	}
}

// AddBuffer keeps copied text for pasting.
func (s *Shared) AddBuffer(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buffers = append([]string{text}, s.buffers[:min(len(s.buffers), maxBuffers-1)]...)
}

// Buffers returns the copied texts, newest first.
func (s *Shared) Buffers() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.buffers
}
