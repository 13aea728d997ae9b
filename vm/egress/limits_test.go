package egress

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

// pipe is open for a synctest bubble, whose clock a real socket would stop.
func (r *rig) pipe(host string, port int) net.Conn {
	guest, captured := net.Pipe()
	check(r.t, guest.SetDeadline(time.Now().Add(time.Hour))) // Later, the gateway may have closed it.
	r.serving.Go(func() { r.Serve(context.Background(), captured, host, port) })
	r.t.Cleanup(func() { guest.Close() })
	return guest
}

const plainGet = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n"

// The times are those of docs/network.md.
func TestStalledGuestIsClosedOnTime(t *testing.T) {
	for name, c := range map[string]struct {
		port  int
		stall func(*testing.T, *rig, net.Conn)
		want  time.Duration
	}{
		"silent on the web's port": {443, func(*testing.T, *rig, net.Conn) {}, 10 * time.Second},
		"silent on ssh's port":     {22, func(*testing.T, *rig, net.Conn) {}, 0},
		"silent on another port":   {7000, func(*testing.T, *rig, net.Conn) {}, 2 * time.Second},
		"half a TLS hello":         {443, func(t *testing.T, _ *rig, conn net.Conn) { say(t, conn, "\x16\x03\x01\x01\x00") }, 30 * time.Second},
		"half the headers":         {80, func(t *testing.T, _ *rig, conn net.Conn) { say(t, conn, "GET / HTTP/1.1\r\nHo") }, 30 * time.Second},
		"no first request": {443, func(t *testing.T, r *rig, conn net.Conn) {
			check(t, tls.Client(conn, r.guestTLS("a.test")).Handshake())
		}, 30 * time.Second},
		"no next request": {80, func(t *testing.T, r *rig, conn net.Conn) { r.denied(raw(t, conn, plainGet), ReasonUnlisted) }, 5 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, start := newRig(t), time.Now()
				conn := r.pipe("a.test", c.port)
				c.stall(t, r, conn)
				_, _ = io.Copy(io.Discard, conn)
				equal(t, "closed after", time.Since(start), c.want)
				equal(t, "logged", r.last().Verdict, Deny)
			})
		})
	}
}

func TestSilentServerIsA502OnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newRig(t), time.Now()
		r.config.Network.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		r.allow(Rule{Host: "a.test"})
		got := raw(t, r.pipe("a.test", 80), plainGet)
		equal(t, "status", got.StatusCode, http.StatusBadGateway)
		equal(t, "answered after", time.Since(start), 30*time.Second)
	})
}

func TestQuestionIsDeniedAfterAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newRig(t), time.Now()
		r.set(Rules{Ask: true})
		r.approvals.SetAttended(true)
		r.denied(raw(t, r.pipe("a.test", 80), plainGet), ReasonUnanswered)
		equal(t, "denied after", time.Since(start), time.Minute)
	})
}
