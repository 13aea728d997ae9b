package remote

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"cohort/vm/pipe"
	"cohort/vm/problem"
)

// An Exec runs Serve on the host, until that or ctx ends.
type Exec func(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer) error

// A session is one run of Serve, whose input and output are its Conn.
type session struct {
	net.Conn
	stderr *stderrTail
	end    context.CancelFunc
	ended  chan struct{}
}

func (h *Host) openSession() (*session, error) {
	if h.options.Exec == nil {
		return h.openSSH()
	}
	near, far := net.Pipe()
	ctx, end := context.WithCancel(context.Background())
	s := &session{Conn: near, stderr: new(stderrTail), end: end, ended: make(chan struct{})}
	go func() {
		defer close(s.ended)
		defer far.Close()
		if err := h.options.Exec(ctx, far, far, s.stderr); err != nil && s.stderr.String() == "" {
			fmt.Fprintln(s.stderr, err)
		}
	}()
	return s, nil
}

// Close lets the other side end by itself, if that is quick, so that its last words are whole.
func (s *session) Close() error {
	err := s.Conn.Close()
	defer time.AfterFunc(200*time.Millisecond, s.end).Stop()
	<-s.ended
	s.end()
	return err
}

// greeting is the first thing that the other machine says.
type greeting struct {
	protocol int
	platform string // as GOOS-GOARCH
}

// readGreeting takes no byte past its line.
func readGreeting(r io.Reader) (g greeting, err error) {
	var line []byte
	for range maxLine {
		var b [1]byte
		if _, err := io.ReadFull(r, b[:]); err != nil {
			return g, err
		}
		if line = append(line, b[0]); b[0] != '\n' {
			continue
		}
		var system, processor string
		if _, err := fmt.Sscanf(string(line), greetingMark+" %d %s %s", &g.protocol, &system, &processor); err == nil {
			g.platform = strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(strings.ToLower(system + "-" + processor))
			if !slices.Contains(platforms, g.platform) {
				return g, problem.New("it runs %.20q on %.20q", system, processor).Hint("Sandboxes need Linux on amd64 or arm64")
			}
			return g, nil
		}
		line = line[:0]
	}
	return g, problem.New("its login shell prints without end").Hint("See what `ssh HOST true` shows")
}

// platforms are those that can run sandboxes.
var platforms = []string{"linux-amd64", "linux-arm64"}

// stderrTail keeps the end of what ssh and the other machine write to stderr.
type stderrTail struct{ pipe.Tail }

// String is the last line, where ssh gives its reason.
func (w *stderrTail) String() string {
	line := w.Lines(1)
	return strings.TrimPrefix(line[strings.LastIndexByte(line, '\r')+1:], "ssh: ")
}
