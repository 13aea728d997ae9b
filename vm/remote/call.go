package remote

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"cohort/vm"
	"cohort/vm/problem"
)

func quiet(vm.Step) {}

// call makes a call that has only a result.
func (h *Host) call(ctx context.Context, name string, req request, report vm.Progress) (reply, error) {
	return h.callWith(ctx, name, req, strings.NewReader(""), report)
}

// callWith is call with raw bytes after the request.
func (h *Host) callWith(ctx context.Context, name string, req request, raw io.Reader, report vm.Progress) (reply, error) {
	result, rest, err := h.open(ctx, name, req, raw, report)
	if err == nil {
		rest.Close()
	}
	return result, err
}

// open makes a call, and returns its result and the bytes that follow, which last as long as ctx.
func (h *Host) open(ctx context.Context, name string, req request, raw io.Reader, report vm.Progress) (reply, io.ReadCloser, error) {
	conn, err := h.connection(ctx, once)
	if err != nil {
		return reply{}, nil, err
	}
	line, err := json.Marshal(req)
	if err != nil {
		return reply{}, nil, err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://host/"+name, io.MultiReader(bytes.NewReader(append(line, '\n')), raw))
	if err != nil {
		return reply{}, nil, err
	}
	if closer, ok := raw.(io.Closer); ok { // Else closing the answer would wait for a read that may never end.
		post.Body = readCloser{post.Body, closer}
	}
	response, err := conn.RoundTrip(post)
	if err != nil {
		return reply{}, nil, h.unanswered(ctx)
	}
	answer := bufio.NewReader(response.Body)
	result, err := h.readResult(ctx, answer, report)
	if err != nil {
		response.Body.Close()
		return reply{}, nil, err
	}
	return result, readCloser{answer, response.Body}, nil
}

// readLine gives bufio.ErrBufferFull past maxLine. A reader of that size would be kept for as long as each link.
func readLine(r *bufio.Reader) (line []byte, err error) {
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull) && len(line) < maxLine; {
		var part []byte
		part, err = r.ReadSlice('\n')
		line = append(line, part...)
	}
	return line, err
}

type readCloser struct {
	io.Reader
	io.Closer
}

func (h *Host) unanswered(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return h.explain("", errLost)
}

func (h *Host) readResult(ctx context.Context, answer *bufio.Reader, report vm.Progress) (reply, error) {
	const maxWarnings = 16 // Each goes to the daemon's log.
	for warnings := 0; ; {
		var next reply
		line, err := readLine(answer)
		switch {
		case errors.Is(err, bufio.ErrBufferFull), err == nil && json.Unmarshal(line, &next) != nil:
			return next, problem.New("%s answers with nonsense", h.Name()).Hint("`cohort host install %s` puts this version of Cohort there", h.Name())
		case err != nil:
			return next, h.unanswered(ctx)
		case next.Step != nil:
			next.Step.Fraction = min(max(next.Step.Fraction, 0), 1)
			if next.Step.Warning {
				next.Step.Text = fmt.Sprintf("on %s: %s", h.Name(), next.Step.Text)
				warnings++
			}
			if warnings <= maxWarnings {
				report(*next.Step)
			}
		case next.Err() != nil:
			return next, fmt.Errorf("on %s: %w", h.Name(), next.Err())
		default:
			return next, nil
		}
	}
}
