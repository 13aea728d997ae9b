package agent

import (
	"bytes"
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

// counts has the names that Anthropic, OpenAI and Gemini give to counts that do not overlap.
var counts = [...]struct {
	key      string
	isOutput bool
}{
	{`"input_tokens`, false}, {`"cache_creation_input_tokens`, false}, {`"cache_read_input_tokens`, false},
	{`"prompt_tokens`, false}, {`"promptTokenCount`, false},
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
}

func (r *reply) Write(p []byte) (int, error) {
	r.window = append(r.window[:copy(r.window, r.window[max(0, len(r.window)-overlap):])], p...)
	if bytes.Contains(r.window, []byte("oken")) {
		for i := range counts {
			r.read(i)
		}
	}
	return len(p), nil
}

func (r *reply) read(count int) {
	sum := &r.meter.input
	if counts[count].isOutput {
		sum = &r.meter.output
	}
	for rest, found := r.window, true; found; {
		_, rest, found = bytes.Cut(rest, []byte(counts[count].key))
		if match := countValue().FindSubmatch(rest); match != nil {
			value, _ := strconv.ParseInt(string(match[1]), 10, 64) // Ten digits fit.
			sum.Add(max(0, value-r.highest[count]))
			r.highest[count] = max(value, r.highest[count])
		}
	}
}
