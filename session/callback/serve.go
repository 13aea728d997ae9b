package callback

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"cohort/session/loopback"
	"cohort/vm/problem"
)

const (
	// maxMessage bounds the browser's request, and what is read of the guest's reply.
	maxMessage   = 256 << 10
	maxRedirects = 5
	browserWait  = 30 * time.Second
	// programWait leaves a program the time to trade its code for a token, which the user may first have to allow.
	programWait = 2 * time.Minute
)

// Dial connects to a port on a guest's loopback.
type Dial func(ctx context.Context, port int) (net.Conn, error)

// Serve waits for the request that ends the sign-in, closes the port, and hands the request to the
// guest. If waiting ends first, its cause is returned. Once the request has come, only ctx ends the work.
func (s SignIn) Serve(ctx, waiting context.Context, port loopback.Port, dial Dial, refused func(error)) error {
	listening, stopListening := context.WithCancel(waiting)
	defer stopListening()
	var came atomic.Bool
	var outcome error
	err := port.Serve(listening, func(listening context.Context, browser *net.TCPConn) {
		_ = browser.SetReadDeadline(time.Now().Add(browserWait))
		keep := context.AfterFunc(listening, func() { browser.Close() }) // Browsers open spare connections.
		defer keep()
		address, form, ok := s.read(browser)
		if !ok {
			reply(browser, http.StatusNotFound, "Cohort waits here for the end of a sign-in at "+s.Host+", and this is not it.")
			return
		}
		if !keep() || came.Swap(true) {
			return
		}
		stopListening()
		if outcome = deliver(ctx, dial, address, form); outcome != nil {
			reply(browser, http.StatusBadGateway, "Cohort: "+problem.Text(outcome))
		} else {
			reply(browser, http.StatusOK, "Cohort has passed the sign-in to the sandbox. Close this page, and go back to the terminal.")
		}
	}, refused)
	switch {
	case came.Load():
		return outcome
	case err != nil:
		return err
	}
	return context.Cause(waiting)
}

// read returns a request's address and, for a POST, its form, if the request ends the sign-in.
func (s SignIn) read(browser io.Reader) (address *url.URL, form url.Values, ok bool) {
	request, err := http.ReadRequest(bufio.NewReader(io.LimitReader(browser, maxMessage)))
	if err != nil || request.Method != http.MethodGet && request.Method != http.MethodPost {
		return nil, nil, false
	}
	if request.Method == http.MethodPost {
		if request.ParseForm() != nil || len(request.PostForm) == 0 {
			return nil, nil, false
		}
		form = request.PostForm
	}
	address = request.URL
	address.Scheme, address.Host = "http", request.Host
	return address, form, s.endsAt(address, form)
}

func reply(browser net.Conn, status int, text string) {
	_ = browser.SetWriteDeadline(time.Now().Add(browserWait))
	text += "\n"
	_ = (&http.Response{ // The user may have closed the page.
		ProtoMajor: 1, ProtoMinor: 1, StatusCode: status, Close: true, ContentLength: int64(len(text)), Body: io.NopCloser(bytes.NewBufferString(text)),
		Header: http.Header{"Content-Type": {"text/plain; charset=utf-8"}, "X-Content-Type-Options": {"nosniff"}, "Cache-Control": {"no-store"}},
	}).Write(browser)
}

// Deliver asks the guest for an address that came from Address.
func Deliver(ctx context.Context, dial Dial, address *url.URL) error {
	return deliver(ctx, dial, address, nil)
}

// deliver follows redirects on the same port, as some programs finish only when their last page is asked for.
func deliver(ctx context.Context, dial Dial, address *url.URL, form url.Values) error {
	ctx, cancel := context.WithTimeout(ctx, programWait)
	defer cancel()
	port, _ := loopbackPort(address)
	var reached atomic.Bool
	client := http.Client{
		Transport: &http.Transport{
			DisableKeepAlives: true, MaxResponseHeaderBytes: maxMessage,
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				conn, err := dial(ctx, port)
				reached.CompareAndSwap(false, err == nil)
				return conn, err
			},
		},
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			if to, ok := loopbackPort(next.URL); !ok || to != port || len(earlier) > maxRedirects {
				return http.ErrUseLastResponse
			}
			return nil
		},
	}
	method, header := http.MethodGet, http.Header{}
	if form != nil {
		method, header = http.MethodPost, http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}
	}
	request, err := http.NewRequestWithContext(ctx, method, address.String(), strings.NewReader(form.Encode()))
	if err != nil {
		return fmt.Errorf("the address on port %d cannot be asked for", port) // The error would quote the code.
	}
	request.Header = header
	response, err := client.Do(request)
	switch {
	case err == nil:
	case errors.Is(ctx.Err(), context.Canceled):
		return context.Cause(ctx)
	case !reached.Load():
		return NotWaiting(port)
	case ctx.Err() != nil:
		return problem.New("the program on port %d did not answer the sign-in", port).Hint("See what it shows")
	default:
		return nil // A program may end as soon as it has its code.
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, maxMessage) // Some go on only once their page has been sent.
	if response.StatusCode >= http.StatusBadRequest {
		return problem.New("the program on port %d refused the sign-in with status %d", port, response.StatusCode).Hint("See what it shows, and have it start again")
	}
	return nil
}

// NotWaiting is the error for a sign-in whose program has gone.
func NotWaiting(port int) error {
	return problem.New("no program in the sandbox waits for a sign-in on port %d", port).Hint("Have it start its sign-in again, and use the new link")
}
