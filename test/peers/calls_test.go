package peers

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"cohort/test/rig"
	"cohort/test/simulated"
)

const modelHost = "model.example.com"

// answerAsModel streams a reply of 100 pieces at once, as Anthropic's API has them.
func answerAsModel(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(kind, fields string) {
		fmt.Fprintf(w, "event: %s\ndata: {\"type\":%q,%s}\n\n", kind, kind, fields)
		_ = http.NewResponseController(w).Flush() // The caller notices a reply that is cut.
	}
	send("message_start", `"message":{"model":"claude-opus-5-5","usage":{"input_tokens":1000}}`)
	send("content_block_start", `"index":0,"content_block":{"type":"text","text":""}`)
	for range 100 {
		send("content_block_delta", `"index":0,"delta":{"type":"text_delta","text":"a few words "}`)
	}
	send("message_delta", `"delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":300}`)
	send("message_stop", `"index":0`)
}

// conversation is a request of about 200 kB.
func conversation() string {
	return `{"model":"claude-opus-5-5","stream":true,"messages":[` + workload(200_000, func(random *rand.Rand) string {
		return fmt.Sprintf(`{"role":"user","content":%q},{"role":"assistant","content":"Yes."},`, strings.Repeat(plainLine(random), 20))
	}) + `{"role":"user","content":"Go on."}]}`
}

func callModel(p simulated.Program, body string) error {
	request, err := http.NewRequest(http.MethodPost, "https://"+modelHost+"/v1/messages", strings.NewReader(body)) //nolint:noctx // The benchmark's timeout ends it.
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+p.Getenv("KEY"))
	reply, err := p.Client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err == nil && reply.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", reply.Status, text)
	}
	return err
}

// measureCalls has the sandboxes take turns at calling a mock model, 16 at a time and as fast as the daemon lets them.
func measureCalls(b *testing.B, c crowd, d daemon) {
	const calls, atOnce = 2000, 16
	programs, body := c.hosts.Programs(), conversation()
	var calling errgroup.Group
	calling.SetLimit(atOnce)
	began, before := time.Now(), d.cpu()
	for n := range calls {
		calling.Go(func() error { return callModel(programs[n%len(programs)], body) })
	}
	rig.Must(b, calling.Wait())
	b.ReportMetric(calls/time.Since(began).Seconds(), "calls/s")
	b.ReportMetric((d.cpu()-before).Seconds()*1000/calls, "CPU-ms/call")

	var costs []struct{ Output int }
	c.JSON(&costs, "cost")
	counted := 0
	for _, row := range costs {
		counted += row.Output
	}
	rig.Equal(b, "the tokens that were counted", counted, calls*300)
}
