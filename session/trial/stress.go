package trial

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"cohort/session/sandbox"
	"cohort/vm/egress"
	"cohort/vm/problem"
)

// Limits of a stress test.
const (
	MaxStressRequests = 100_000
	MaxStressAtOnce   = 300 // curl's own
	stressLimit       = 30 * time.Minute
)

// StressOptions sizes a stress test.
type StressOptions struct {
	Sandbox  string `json:"sandbox"`
	Requests int    `json:"requests"`
	AtOnce   int    `json:"at_once"`
}

// StressCount follows one kind of request from the guest to the log.
type StressCount struct {
	Sent     int64 `json:"sent"`
	Answered int64 `json:"answered"` // with the status that the verdict calls for
	Received int64 `json:"received"` // by the server
	Logged   int64 `json:"logged"`
}

// StressReport is the result of a stress test.
type StressReport struct {
	Allowed StressCount   `json:"allowed"`
	Denied  StressCount   `json:"denied"`
	Elapsed time.Duration `json:"elapsed_ns"`
	// OK means that every allowed request arrived, no denied one did, and the
	// log counts them all.
	OK bool `json:"ok"`
}

// Stress sends a mix of allowed and denied requests from inside a sandbox to a
// server of its own on loopback, and compares what the guest, the server and
// the log each saw.
func (ts *Trials) Stress(ctx context.Context, options StressOptions) (report StressReport, err error) {
	if options.Requests < 4 || options.Requests > MaxStressRequests || options.AtOnce < 1 || options.AtOnce > MaxStressAtOnce {
		return report, problem.New("a stress test sends 4 to %d requests, 1 to %d at once", MaxStressRequests, MaxStressAtOnce).Hint("Ask for numbers in those ranges")
	}
	conn, err := ts.Sandboxes.Connected(ctx, options.Sandbox)
	if err != nil {
		return report, err
	}
	target, err := newStressTarget()
	if err != nil {
		return report, err
	}
	defer target.server.Close()
	if err := ts.Access.SetTestRules(conn.Sandbox, target.rules()); err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, ts.Access.SetTestRules(conn.Sandbox, egress.Rules{})) }()

	ctx, cancel := context.WithTimeout(ctx, stressLimit)
	defer cancel()
	start := time.Now()
	if err := ts.driveStress(ctx, options, target, &report); err != nil {
		return report, err
	}
	report.Elapsed = time.Since(start)
	report.Allowed.Received, report.Denied.Received = target.allowed.Load(), target.denied.Load()
	err = ts.Access.ReadLog(ctx, options.Sandbox, false, func(d egress.Decision) error {
		// A flood of differing decisions folds into one count that has no host.
		if strings.HasSuffix(d.Host, target.domain) || d.Reason == egress.ReasonFolded && d.Time.After(start) {
			if d.Verdict == egress.Allow {
				report.Allowed.Logged += d.Count
			} else {
				report.Denied.Logged += d.Count
			}
		}
		return nil
	})
	allowed, denied := report.Allowed.Sent, report.Denied.Sent
	report.OK = report.Allowed == StressCount{allowed, allowed, allowed, allowed} && report.Denied == StressCount{denied, denied, 0, denied}
	return report, err
}

// driveStress has curl send the requests and counts the statuses that it prints.
func (ts *Trials) driveStress(ctx context.Context, options StressOptions, target *stressTarget, report *StressReport) error {
	quarter := int64(options.Requests / 4)
	report.Denied.Sent = 2 * quarter
	report.Allowed.Sent = int64(options.Requests) - report.Denied.Sent
	atOnce := strconv.Itoa(options.AtOnce)
	command := []string{"curl", "--silent", "--parallel", "--parallel-immediate", "--parallel-max", atOnce, "--write-out", "%{stderr}%{http_code}\n",
		fmt.Sprintf("http://open.%s/{allowed,denied}?[1-%d]", target.domain, quarter),
		fmt.Sprintf("http://{open,shut}.%s/allowed?[1-%d]", target.domain, quarter),
	}
	for range report.Allowed.Sent - report.Denied.Sent {
		command = append(command, fmt.Sprintf("http://open.%s/allowed", target.domain))
	}
	statuses, output := io.Pipe()
	var counting sync.WaitGroup
	counting.Go(func() {
		defer statuses.Close()
		for lines := bufio.NewScanner(statuses); lines.Scan(); {
			switch lines.Text() {
			case "204":
				report.Allowed.Answered++
			case "403":
				report.Denied.Answered++
			}
		}
	})
	status, err := ts.Sandboxes.Exec(ctx, options.Sandbox, command, sandbox.Stdio{Err: output})
	output.Close()
	counting.Wait()
	if status == 127 {
		return fmt.Errorf("%s has no curl to send the requests with", options.Sandbox)
	}
	return err
}

// stressTarget is the server. Both of its names lead to it, so a request that
// wrongly passed would arrive and be counted.
type stressTarget struct {
	server          http.Server
	address, domain string
	allowed, denied atomic.Int64
}

func newStressTarget() (*stressTarget, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	target := &stressTarget{address: listener.Addr().String(), domain: strings.ToLower(rand.Text()[:6]) + ".stress.test"}
	target.server.Handler = target
	go func() { _ = target.server.Serve(listener) }() // It ends by being closed.
	return target, nil
}

func (t *stressTarget) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Host == "open."+t.domain && r.URL.Path == "/allowed" {
		t.allowed.Add(1)
	} else {
		t.denied.Add(1)
	}
	w.WriteHeader(http.StatusNoContent)
}

func (t *stressTarget) rules() egress.Rules {
	const source = "egress stress"
	return egress.Rules{
		Allow: []egress.Rule{{Host: "*." + t.domain, Via: t.address, Source: source}},
		Deny:  []egress.Rule{{Host: "shut." + t.domain, Source: source}, {Host: "open." + t.domain, Paths: []string{"/denied"}, Source: source}},
	}
}
