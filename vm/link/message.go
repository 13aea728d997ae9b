package link

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// A message is a kind, a length of three bytes, and a body.
type messageKind uint8

const (
	msgRequest messageKind = iota + 1 // JSON; the first message on a Conn
	msgResult                         // JSON
	msgStdout                         // bytes; also a PTY's output and an archive
	msgStderr                         // bytes
	msgInput                          // bytes for a PTY
	msgReply                          // an offset of eight bytes, then bytes for a PTY
)

const (
	messageHeaderSize = 4

	maxHostMessage  = 4 << 20 // the kernel takes 2 MiB of arguments
	maxGuestMessage = 128 << 10
	maxGuestRequest = 1 << 10
	maxErrorText    = 2 << 10
)

type operation string

const (
	opSetup     operation = "setup"
	opStart     operation = "start"
	opAttach    operation = "attach"
	opResize    operation = "resize"
	opKill      operation = "kill"
	opExec      operation = "exec"
	opUnpack    operation = "unpack"
	opPack      operation = "pack"
	opDial      operation = "dial"
	opFiles     operation = "files"
	opListening operation = "listening"
	opSync      operation = "sync"
	opShedCache operation = "shed-cache"
	opLimits    operation = "limits"
	opClock     operation = "clock"
	opPause     operation = "pause"
	opShutdown  operation = "shutdown"
	// The guest may ask for only these two.
	opConnect operation = "connect"
	opLookup  operation = "lookup"
)

// request holds the arguments of every operation. Whatever need not be UTF-8 is
// a []byte, since JSON would mangle it in a string.
type request struct {
	Op      operation  `json:"op"`
	ID      string     `json:"id,omitempty"`
	Argv    [][]byte   `json:"argv,omitempty"`
	Env     [][]byte   `json:"env,omitempty"`
	Path    []byte     `json:"path,omitempty"`
	Beside  string     `json:"beside,omitempty"`
	Root    bool       `json:"root,omitempty"`
	Own     bool       `json:"own,omitempty"`
	Explain bool       `json:"explain,omitempty"`
	Pause   bool       `json:"pause,omitempty"`
	Cols    int        `json:"cols,omitempty"`
	Rows    int        `json:"rows,omitempty"`
	Offset  int64      `json:"offset,omitempty"`
	Host    string     `json:"host,omitempty"`
	Port    int        `json:"port,omitempty"`
	Type    RecordType `json:"type,omitempty"`
	CA      []byte     `json:"ca,omitempty"`
	Time    time.Time  `json:"time,omitzero"`
	Entropy []byte     `json:"entropy,omitempty"`
}

// result holds the answer to every operation.
type result struct {
	Error string `json:"error,omitempty"`
	Code  string `json:"code,omitempty"` // a key of errorCodes
	Status
	Records
	Exit     int       `json:"exit,omitempty"`
	Offset   int64     `json:"offset,omitempty"`
	Answered int64     `json:"answered,omitempty"`
	Ports    []int     `json:"ports,omitempty"`
	Limits   []Limit   `json:"limits,omitempty"`
	Time     time.Time `json:"time,omitzero"`
}

// errorCodes names the errors that keep their identity across the link.
var errorCodes = map[string]error{
	"no_pty":     ErrNoPTY,
	"pty_exists": ErrPTYExists,
	"not_exist":  fs.ErrNotExist,
}

func failure(err error) result {
	r := result{Error: printable(problem.Text(err))}
	for code, known := range errorCodes {
		if errors.Is(err, known) {
			r.Code = code
		}
	}
	return r
}

// guestError is a failure in the guest's words, made safe to print.
type guestError struct {
	text  string
	known error
}

func (e guestError) Error() string { return e.text }
func (e guestError) Unwrap() error { return e.known }

func parseResult(body []byte) (result, error) {
	var r result
	if err := json.Unmarshal(body, &r); err != nil || r.Offset < 0 || r.Answered < 0 || r.Exit < 0 || r.Exit > 255 {
		return result{}, fmt.Errorf("%w: a result is malformed", errProtocol)
	}
	if strings.HasPrefix(r.Error, ErrTooOld.Error()) { // Old guests have no code for it.
		return result{}, guestError{printable(r.Error), ErrTooOld}
	} else if r.Error != "" {
		return result{}, guestError{printable(r.Error), errorCodes[r.Code]}
	}
	r.Warning = printable(r.Warning)
	return r, nil
}

// printable shortens the guest's text, and takes out what a terminal would act on.
func printable(text string) string {
	return safetext.Lines(text[:min(len(text), maxErrorText)])
}

func convert[To, From ~string | ~[]byte](from []From) []To {
	var to []To
	for _, s := range from {
		to = append(to, To(s))
	}
	return to
}

func appendMessage(b []byte, kind messageKind, parts ...[]byte) []byte {
	start := len(b)
	b = append(b, 0, 0, 0, 0)
	for _, p := range parts {
		b = append(b, p...)
	}
	putHeader(b[start:], kind, len(b)-start-messageHeaderSize)
	return b
}

func putHeader(b []byte, kind messageKind, size int) { be.PutUint32(b, uint32(kind)<<24|uint32(size)) }

func writeJSON(w io.Writer, kind messageKind, v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	if len(body) > maxHostMessage {
		return problem.New("the command and its environment are too long").Hint("Pass large data on standard input or in a file")
	}
	_, err = w.Write(appendMessage(nil, kind, body))
	return err
}

// Buffers holds values of *[MaxWrite]byte, so that a quiet terminal needs none of its own.
var Buffers = sync.Pool{New: func() any { return new([MaxWrite]byte) }}

// chunkWriter sends what it is given as messages of one kind.
type chunkWriter struct {
	to   io.Writer
	kind messageKind
}

func (w *chunkWriter) Write(p []byte) (int, error) {
	buf := Buffers.Get().(*[MaxWrite]byte)
	defer Buffers.Put(buf)
	done := 0
	for chunk := range slices.Chunk(p, MaxOutput) {
		if _, err := w.to.Write(appendMessage(buf[:0], w.kind, chunk)); err != nil {
			return done, err
		}
		done += len(chunk)
	}
	return done, nil
}

// messageReader reads no further than the message in hand, so raw bytes may follow.
type messageReader struct {
	from   io.Reader
	limit  int
	header [messageHeaderSize]byte
	buf    []byte
}

// begin reads a header. Every exchange ends with a message that says so, and
// therefore EOF is always unexpected.
func (r *messageReader) begin() (messageKind, int, error) {
	if _, err := io.ReadFull(r.from, r.header[:]); err != nil {
		return 0, 0, noEOF(err)
	}
	size := int(be.Uint32(r.header[:]) & 0xffffff)
	if size > r.limit {
		return 0, 0, fmt.Errorf("%w: a message of %d bytes", errProtocol, size)
	}
	return messageKind(r.header[0]), size, nil
}

// body reads the rest of a message. The bytes are good until the next call.
func (r *messageReader) body(size int) ([]byte, error) {
	r.buf = slices.Grow(r.buf[:0], size)[:size]
	_, err := io.ReadFull(r.from, r.buf)
	return r.buf, noEOF(err)
}

func (r *messageReader) next() (messageKind, []byte, error) {
	kind, size, err := r.begin()
	if err != nil {
		return 0, nil, err
	}
	body, err := r.body(size)
	return kind, body, err
}

func readRequest(from io.Reader, limit int) (request, error) {
	var req request
	kind, body, err := (&messageReader{from: from, limit: limit}).next()
	if err != nil {
		return req, err
	}
	if kind != msgRequest {
		return req, unexpected(kind)
	}
	err = json.Unmarshal(body, &req)
	return req, err
}

// readResult copies output to the writers until the result comes.
func readResult(from io.Reader, stdout, stderr io.Writer) (result, error) {
	r := messageReader{from: from, limit: maxGuestMessage}
	for {
		kind, body, err := r.next()
		switch {
		case err != nil:
		case kind == msgResult:
			return parseResult(body)
		case kind == msgStdout && stdout != nil && len(body) > 0:
			_, err = stdout.Write(body)
		case kind == msgStderr && stderr != nil && len(body) > 0:
			_, err = stderr.Write(body)
		default:
			err = unexpected(kind)
		}
		if err != nil {
			return result{}, err
		}
	}
}

// outputReader reads output straight into the caller's buffer, up to the result.
type outputReader struct {
	messages messageReader
	left     int // of the message in hand
	result   result
	err      error
}

func newOutputReader(from io.Reader) *outputReader {
	return &outputReader{messages: messageReader{from: from, limit: maxGuestMessage}}
}

// begin starts on the next message, if none is in hand.
func (r *outputReader) begin() {
	if r.left == 0 && r.err == nil {
		r.err = r.advance()
	}
}

func (r *outputReader) Read(p []byte) (int, error) {
	if r.begin(); r.err != nil {
		return 0, r.err
	}
	n, err := r.messages.from.Read(p[:min(len(p), r.left)])
	r.left, r.err = r.left-n, noEOF(err)
	return n, r.err
}

func (r *outputReader) advance() error {
	kind, size, err := r.messages.begin()
	switch {
	case err != nil:
		return err
	case kind == msgStdout && size > 0:
		r.left = size
		return nil
	case kind != msgResult:
		return unexpected(kind)
	}
	body, err := r.messages.body(size)
	if err != nil {
		return err
	}
	if r.result, err = parseResult(body); err != nil {
		return err
	}
	return io.EOF
}

func unexpected(kind messageKind) error {
	return fmt.Errorf("%w: a message of kind %d is out of place", errProtocol, kind)
}

func noEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
