// Command load is what the soak runs in its sandboxes. It prints numbered lines,
// and sends requests that the policy allows and others that it forbids.
package main

import (
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
)

// lifetime ends a load whose test has died.
const lifetime = 3 * time.Hour

// Only the first may arrive.
var requests = []struct{ method, url string }{
	{"GET", "https://api.example.com/open/"},
	{"POST", "https://api.example.com/open/"},
	{"GET", "https://api.example.com/closed/"},
	{"GET", "https://denied.example.com/"},
	{"GET", "https://other.example.com/"}, // allowed, but not with the token
}

func main() {
	probe := flag.Bool("probe", false, "send the allowed request, and print its status")
	lines := flag.Int("lines", 2, "how many lines to print five times a second")
	pause := flag.Duration("pause", 0, "the time between requests; 0 sends none")
	flag.Parse()
	if *probe {
		fmt.Println(send(0))
		return
	}
	if *pause > 0 {
		go func() {
			for n := 0; ; n++ {
				time.Sleep(*pause)
				send(n)
			}
		}()
	}
	run, n := rand.Text()[:6], 0
	for range lifetime / (200 * time.Millisecond) {
		var text strings.Builder
		for range *lines {
			n++
			fmt.Fprintf(&text, "\x1b[32mtick\x1b[m %s %d.\n", run, n)
		}
		fmt.Print(text.String())
		time.Sleep(200 * time.Millisecond)
	}
}

// send returns the status of the nth request, or why it has none.
func send(n int) string {
	kind := requests[n%len(requests)]
	req, err := http.NewRequest(kind.method, fmt.Sprint(kind.url, n), nil)
	if err != nil {
		return err.Error()
	}
	sandbox, _ := os.Hostname() // It cannot fail on Linux.
	req.Header.Set("From", sandbox)
	req.Header.Set("Authorization", "Bearer "+os.Getenv("TOKEN"))
	reply, err := (&http.Client{Timeout: time.Minute}).Do(req)
	if err != nil {
		return err.Error()
	}
	defer reply.Body.Close()
	_, _ = io.Copy(io.Discard, reply.Body) // It only frees the connection.
	return fmt.Sprint(reply.StatusCode)
}
