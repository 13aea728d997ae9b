package agent

import (
	"bytes"
	"encoding/base64"
	"io"
	"strconv"
	"sync/atomic"

	"cohort/vm/lazy"
)

// A Meter adds up the tokens that model replies say they used. It is safe for concurrent use.
type Meter struct{ input, output atomic.Int64 }

// Tokens returns the sums so far. Input includes what was read from the provider's cache.
func (m *Meter) Tokens() (input, output int64) { return m.input.Load(), m.output.Load() }

// Reply returns a writer for one reply, as JSON or as a stream of JSON events.
func (m *Meter) Reply() io.Writer { return &reply{meter: m} }

// counts has the names that Anthropic, OpenAI, Gemini and Bedrock give to counts that do not overlap.
var counts = [...]struct {
	key      string
	isOutput bool
}{
	{`"input_tokens`, false}, {`"cache_creation_input_tokens`, false}, {`"cache_read_input_tokens`, false},
	{`"prompt_tokens`, false}, {`"promptTokenCount`, false},
	{`"inputTokens`, false}, {`"cacheReadInputTokens`, false}, {`"cacheWriteInputTokens`, false}, {`"outputTokens`, true},
	{`"output_tokens`, true}, {`"completion_tokens`, true}, {`"candidatesTokenCount`, true}, {`"thoughtsTokenCount`, true},
}

// A quote inside a JSON string has a backslash before it, so only a real key ends this way.
var countValue = lazy.Compile(`^":\s{0,4}(\d{1,10})`)

// overlap is longer than a key with its value, which a write may cut in two.
const overlap = 64

// reply takes the highest value of each count, since a stream repeats them as they grow.
type reply struct {
	meter   *Meter
	window  []byte
	highest [len(counts)]int64
	wrapped []byte // what may be the start of a wrapped event
}

func (r *reply) Write(p []byte) (int, error) {
	r.window = append(r.window[:copy(r.window, r.window[max(0, len(r.window)-overlap):])], p...)
	r.scan(r.window)
	r.unwrap(p)
	return len(p), nil
}

// wrapper starts each of the events that Bedrock passes on in base64. One with a count is shorter than maxWrapped.
const (
	wrapper    = `"bytes":"`
	maxWrapped = 4 << 10
)

func (r *reply) unwrap(p []byte) {
	r.wrapped = append(r.wrapped, p...)
	rest := r.wrapped
	for {
		start := bytes.Index(rest, []byte(wrapper))
		if start < 0 {
			rest = rest[max(0, len(rest)-len(wrapper)):]
			break
		}
		text, after, whole := bytes.Cut(rest[start+len(wrapper):], []byte(`"`))
		if !whole && len(text) < maxWrapped {
			rest = rest[start:]
			break
		}
		event, _ := base64.StdEncoding.AppendDecode(nil, text) // Other text counts for nothing.
		r.scan(event)
		rest = after
	}
	r.wrapped = append(r.wrapped[:0], rest...)
}

func (r *reply) scan(text []byte) {
	if bytes.Contains(text, []byte("oken")) {
		for i := range counts {
			r.read(text, i)
		}
	}
}

func (r *reply) read(text []byte, count int) {
	sum := &r.meter.input
	if counts[count].isOutput {
		sum = &r.meter.output
	}
	for rest, found := text, true; found; {
		_, rest, found = bytes.Cut(rest, []byte(counts[count].key))
		if match := countValue().FindSubmatch(rest); match != nil {
			value, _ := strconv.ParseInt(string(match[1]), 10, 64) // Ten digits fit.
			sum.Add(max(0, value-r.highest[count]))
			r.highest[count] = max(value, r.highest[count])
		}
	}
}
