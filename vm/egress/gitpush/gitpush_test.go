package gitpush

import (
	"bytes"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"cohort/vm/problem"
)

var none, some = strings.Repeat("0", 40), strings.Repeat("a", 40)

func packets(lines ...string) (text string) {
	for _, line := range lines {
		text += fmt.Sprintf("%04x%s", len(line)+4, line)
	}
	return text + "0000"
}

var (
	create = none + " " + some + " refs/heads/a"
	remove = some + " " + none + " refs/tags/v1"
	pushes = map[string]string{
		"0000": "[]",
		packets(create+"\x00 report-status", remove+"\n") + "PACK":                                         "[{refs/heads/a false} {refs/tags/v1 true}]",
		packets("shallow "+some, create):                                                                   "[{refs/heads/a false}]",
		packets("push-cert\x00 atomic", "certificate version 0.1\n", "\n", create+"\n", "push-cert-end\n"): "[{refs/heads/a false}]",

		"": "not in git's format", "0001": "not in git's format", "+005a0000": "not in git's format",
		strings.TrimSuffix(packets(create), "0000"):                                "not in git's format",
		packets(create + "/../main"):                                               "not in git's format",
		packets(create + "\n" + remove):                                            "not in git's format",
		packets("push-cert", "\n", remove[:9], remove[9:]+"\n", "push-cert-end\n"): "not in git's format",
		packets("push-cert", "\n", "push-cert-end\n", remove):                      "not in git's format",
		packets(create + "\x00push-options"):                                       "--push-option",
	}
)

func TestRead(t *testing.T) {
	for body, want := range pushes {
		p, err := Read(strings.NewReader(body))
		got := fmt.Sprint(p.Updates)
		if err != nil {
			got = problem.Text(err)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", body, got, want)
		}
	}
	endless := strings.Repeat(strings.TrimSuffix(packets(create), "0000"), 20_000)
	if _, err := Read(strings.NewReader(endless)); err == nil || !strings.Contains(problem.Text(err), "over 1 MiB") {
		t.Errorf("a long list gave %v", err)
	}
}

// FuzzRead checks that git's own server answers about no ref that Read has not listed.
func FuzzRead(f *testing.F) {
	for body := range pushes {
		f.Add([]byte(body))
	}
	f.Add([]byte(packets(remove + "\x00report-status")))
	repository := f.TempDir()
	if err := exec.Command("git", "init", "--bare", repository).Run(); err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		p, err := Read(bytes.NewReader(body))
		if err != nil || !slices.Contains(p.capabilities, "report-status") {
			return
		}
		server := exec.Command("git", "receive-pack", "--stateless-rpc", repository)
		server.Stdin = bytes.NewReader(body)
		report, _ := server.Output() // it may refuse the push
		for line := range strings.Lines(string(report)) {
			if words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\n' }); len(words) > 1 &&
				(strings.HasSuffix(words[0], "ok") || strings.HasSuffix(words[0], "ng")) &&
				!slices.ContainsFunc(p.Updates, func(u Update) bool { return u.Ref == words[1] }) {
				t.Fatalf("git saw %q, and Read %v", line, p.Updates)
			}
		}
	})
}
