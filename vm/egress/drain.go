package egress

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"cohort/vm/lazy"
)

const (
	// idleAfter is the silence after which a stream that has no end counts as idle.
	idleAfter = 10 * time.Second
	// deliveryTime lets a reply's last bytes reach the program in the guest.
	deliveryTime = 250 * time.Millisecond
	// openingTime is for a connection's handshake, and its first request.
	openingTime = time.Second
	drainPoll   = 10 * time.Millisecond
)

// Busy names a host with which a sandbox has a request under way.
type Busy struct{ Sandbox, Host string }

// A Drain waits for a moment at which gateways can close and cut no reply short.
type Drain struct {
	Gateways func() []*Gateway
	// New requests pass until HoldAfter. From then on they wait, unsent, since
	// requests that overlap might never leave such a moment.
	HoldAfter, Limit time.Duration
	// Linger says how much longer than usual the last reply must be over.
	Linger func() time.Duration
	// Waiting hears, again and again, what is still under way.
	Waiting func([]Busy)
}

// Wait returns at that moment, or else after Limit or with ctx, and then lists
// what is under way. The requests that it holds go on when ctx ends.
func (d Drain) Wait(ctx context.Context) []Busy {
	tick := time.NewTicker(drainPoll)
	defer tick.Stop()
	for start := time.Now(); ; <-tick.C {
		var busy []Busy
		now, settled := time.Now(), true
		for _, g := range d.Gateways() {
			t := &g.traffic
			t.mu.Lock()
			if now.Sub(start) >= d.HoldAfter {
				t.holdUntil = ctx.Done()
			}
			for f := range t.flows {
				if f.awaited || now.Sub(f.active) < idleAfter {
					busy = append(busy, Busy{g.config.Sandbox, f.host})
				}
				settled = settled && now.Sub(f.began) >= openingTime
			}
			settled = settled && !now.Before(t.delivered.Add(d.Linger()))
			t.mu.Unlock()
		}
		slices.SortFunc(busy, func(a, b Busy) int { return cmp.Or(cmp.Compare(a.Sandbox, b.Sandbox), cmp.Compare(a.Host, b.Host)) })
		if busy = slices.Compact(busy); len(busy) == 0 && settled || now.Sub(start) >= d.Limit || ctx.Err() != nil {
			return busy
		} else if len(busy) > 0 {
			d.Waiting(busy)
		}
	}
}

// traffic is what a gateway carries, as a Drain sees it.
type traffic struct {
	mu        sync.Mutex
	flows     map[*flow]struct{}
	delivered time.Time       // by when the replies that have ended will have arrived
	holdUntil <-chan struct{} // nil until a Drain holds new requests
}

// A flow is one connection, request or tunnel. Its traffic's mu guards awaited and active.
type flow struct {
	traffic *traffic
	host    string
	began   time.Time
	awaited bool      // a reply is due, however long the silence
	active  time.Time // of the latest data, if it is a stream that has no end
}

func (t *traffic) begin(host string, awaited bool) *flow {
	f := &flow{traffic: t, host: host, began: time.Now(), awaited: awaited}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.flows == nil {
		t.flows = map[*flow]struct{}{}
	}
	t.flows[f] = struct{}{}
	return f
}

// setAwaited notes that a reply is due, or that it is complete. A quick request
// gets less time for delivery, or steady ones would leave no gap.
func (f *flow) setAwaited(awaited bool) {
	t, now := f.traffic, time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if by := now.Add(min(now.Sub(f.began), deliveryTime)); by.After(t.delivered) {
		t.delivered = by
	}
	f.awaited, f.active = awaited, time.Time{}
}

func (f *flow) touch() {
	f.traffic.mu.Lock()
	defer f.traffic.mu.Unlock()
	f.active = time.Now()
}

func (f *flow) end() {
	f.setAwaited(false)
	f.traffic.mu.Lock()
	defer f.traffic.mu.Unlock()
	delete(f.traffic.flows, f)
}

// roundTrip sends a request to host, which is under way until its response's body is closed.
func (t *traffic) roundTrip(via http.RoundTripper, host string, req *http.Request) (*http.Response, error) {
	t.mu.Lock()
	holdUntil := t.holdUntil
	t.mu.Unlock()
	if holdUntil != nil {
		select {
		case <-holdUntil:
		case <-req.Context().Done(): // RoundTrip then sends nothing, and closes the body
		}
	}
	// Such a request, as from an MCP client, listens for as long as its program runs.
	subscribes := req.Method == http.MethodGet && strings.Contains(req.Header.Get("Accept"), "text/event-stream")
	f := t.begin(host, true)
	resp, err := via.RoundTrip(inSmallFrames(req))
	if err != nil {
		f.end()
		return nil, err
	}
	body := flowBody{resp.Body, resp.Body, f}
	if socket, ok := resp.Body.(io.ReadWriter); ok && resp.StatusCode == http.StatusSwitchingProtocols {
		f.setAwaited(false)
		resp.Body = &flowSocket{flowBody: body, socket: socket}
		return resp, nil
	}
	if subscribes && strings.Contains(resp.Header.Get("Content-Type"), "text/event-stream") {
		f.setAwaited(false)
		body.Reader = flowReader{resp.Body, f}
	}
	resp.Body = body
	return resp, nil
}

// watchTunnel returns a reader of an unread connection's replies, which is under
// way while they come, until it is closed. Closing it leaves replies open.
func (t *traffic) watchTunnel(host string, replies io.Reader) io.ReadCloser {
	f := t.begin(host, false)
	return flowBody{flowReader{replies, f}, io.NopCloser(nil), f}
}

type flowBody struct {
	io.Reader
	closer io.Closer
	flow   *flow
}

func (b flowBody) Close() error {
	defer b.flow.end()
	return b.closer.Close()
}

type flowReader struct {
	from io.Reader
	flow *flow
}

func (r flowReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	r.flow.touch()
	return n, err
}

// replyMark finds the events that begin and end a reply of OpenAI's, between
// which the model may think in silence.
var replyMark = lazy.Compile(`"type": ?"(?:(response\.created)|response\.(?:completed|done|failed|incomplete)|error)"`)

// A flowSocket is the server's end of a WebSocket. It goes by the look of the
// bytes, as a mistake only makes a Drain end sooner or later.
type flowSocket struct {
	flowBody
	socket io.ReadWriter
	recent []byte // ends with what was read last, as a mark may span two reads
}

func (s *flowSocket) Read(p []byte) (int, error) {
	const longestMark = 32
	n, err := s.socket.Read(p)
	s.noteData(p[:n])
	kept := s.recent[max(0, len(s.recent)-longestMark):]
	s.recent = append(append(s.recent[:0], kept...), p[:n]...)
	for _, mark := range replyMark().FindAllSubmatchIndex(s.recent, -1) {
		if mark[1] > len(kept) {
			s.flow.setAwaited(mark[2] >= 0)
		}
	}
	return n, err
}

func (s *flowSocket) Write(p []byte) (int, error) {
	s.noteData(p)
	return s.socket.Write(p)
}

// noteData ignores the pings and pongs that keep an idle socket open.
func (s *flowSocket) noteData(piece []byte) {
	const ping, pong, longestControlFrame = 0x89, 0x8a, 131
	if len(piece) > longestControlFrame || len(piece) > 0 && piece[0] != ping && piece[0] != pong {
		s.flow.touch()
	}
}
