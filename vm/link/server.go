package link

import (
	"errors"
	"io"
	"slices"
	"sync"
	"time"
)

const (
	// grace is how long the guest takes a lost carrier for a redial in progress.
	grace = time.Second
	// maxRetired is how many ended epochs are remembered, so that a greeting that
	// was long on its way cannot bring one back.
	maxRetired = 64
)

var (
	errReplaced = errors.New("the host started a new epoch")
	errNoHost   = errors.New("no host is linked")
)

// A Server is the guest's end of the link, through all epochs.
type Server struct {
	guest    Guest
	handlers sync.WaitGroup

	mu      sync.Mutex // taken before a carrier's
	changed sync.Cond  // carrier or away has
	mux     *mux       // the latest epoch
	carrier *carrier   // nil if the epoch has none
	arrived int        // carriers so far
	winner  int        // the number of the carrier that started the epoch
	retired []uint64
	away    bool        // the grace is over
	timer   *time.Timer // runs while the epoch has no carrier
}

// NewServer returns a Server that passes the host's requests to guest.
func NewServer(guest Guest) *Server {
	s := &Server{guest: guest, away: true}
	s.changed.L = &s.mu
	return s
}

// Serve speaks to the host on conn until it breaks, and closes it. Several may be
// served at once. Closing conn must unblock its Read and Write.
func (s *Server) Serve(conn io.ReadWriteCloser) {
	s.mu.Lock()
	s.arrived++
	number := s.arrived
	s.mu.Unlock()

	via := newCarrier(conn)
	defer func() {
		via.close()
		<-via.pumped
		s.carrierBroke(via)
	}()
	via.notify(frame{kind: kindCall})
	var m *mux // the epoch that via carries
	for {
		f, err := via.frames.next()
		switch {
		case errors.Is(err, errPadding), errors.Is(err, errDamaged) && m == nil:
		case err != nil:
			return
		case f.kind == kindStart || f.kind == kindResume:
			if greeted := s.greeted(via, number, f); greeted != nil {
				m = greeted
			} else {
				via.notify(frame{kind: kindBye, epoch: f.epoch})
			}
		case m == nil || f.epoch != m.epoch: // left from an earlier connection
		case f.kind == kindBye:
			m.end(errBye)
		case f.kind == kindData:
			if _, err := m.receive(f); errors.Is(err, errGap) {
				return
			}
		}
	}
}

// greeted gives via the epoch that f asks for, or returns nil if it cannot be had.
func (s *Server) greeted(via *carrier, number int, f frame) *mux {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mux == nil || s.mux.epoch != f.epoch {
		if f.kind != kindStart || number < s.winner || slices.Contains(s.retired, f.epoch) {
			return nil
		}
		s.begin(f.epoch)
		s.winner = number
	}
	if via.carry(s.mux.stream, f.ack, s.mux.handshake(kindWelcome)) != nil {
		return nil
	}
	if old := s.carrier; old != nil && old != via {
		go old.finish()
	}
	s.carrier = via
	s.after(0, nil)
	s.setAway(false)
	return s.mux
}

func (s *Server) begin(epoch uint64) {
	if s.mux != nil {
		s.mux.end(errReplaced)
		s.retired = append(s.retired[max(0, len(s.retired)-maxRetired+1):], s.mux.epoch)
	}
	s.mux = newMux(epoch, guestRole, func(conn *Conn) {
		s.handlers.Go(func() { s.handle(conn) })
	})
}

// carrierBroke notes that a carrier has broken.
func (s *Server) carrierBroke(via *carrier) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.carrier != via {
		return
	}
	s.carrier = nil
	s.after(grace, func() {
		s.setAway(true)
		s.after(reconnectTimeout, func() { s.mux.end(errNoHost) })
	})
}

// after replaces the timer with one that calls f, if any, under the lock.
func (s *Server) after(d time.Duration, f func()) {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
	if f == nil {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.timer == timer {
			f()
		}
	})
	s.timer = timer
}

func (s *Server) setAway(away bool) {
	s.away = away
	s.guest.HostAway(away)
	s.changed.Broadcast()
}

// Dial opens an outbound connection through the host. It does not wait for the
// host's verdict: a refusal comes as a reply or a reset. With no host it fails
// at once, except that it waits out a redial.
func (s *Server) Dial(host string, port int) (*Conn, error) {
	return s.ask(request{Op: opConnect, Host: host, Port: port})
}

func (s *Server) ask(req request) (*Conn, error) {
	s.mu.Lock()
	for s.carrier == nil && !s.away && s.mux.ctx.Err() == nil {
		s.changed.Wait()
	}
	m, away := s.mux, s.away
	s.mu.Unlock()
	if away {
		return nil, errNoHost
	}
	conn, err := m.open()
	if err != nil {
		return nil, err
	}
	if err := writeJSON(conn, msgRequest, req); err != nil {
		_ = conn.Reset()
		return nil, err
	}
	return conn, nil
}

// Close ends the epoch and waits for its requests. Call it once every Serve has
// returned.
func (s *Server) Close() {
	s.mu.Lock()
	if s.mux != nil {
		s.mux.end(errClosed)
	}
	s.after(0, nil)
	s.setAway(true)
	s.mu.Unlock()
	s.handlers.Wait()
}
