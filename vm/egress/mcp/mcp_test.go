package mcp

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"cohort/vm/problem"
)

func call(params string) string {
	return `{"id": 1, "method": "tools/call", "params": {` + params + `}}`
}

var bodies = map[string]string{
	call(`"name": "a", "arguments": {"name": "\ud83d", "Name": 1, "name": 2}`) + "\n": "[a]",
	` [` + call(`"name": "a"`) + `, {"method": "ping"}, ` + call(`"name": "b"`) + `]`: "[a b]",
	`{"m\u0065thod": "tools\/call", "params": {"name": "\u0061"}}`:                    "[a]",
	`{"id": 1, "result": {"method": "tools/call"}}`:                                   "[]",
	`grant_type=refresh_token`: "[]",

	call(`"name": "a", "name": "b"`):                                             "repeated",
	call(`"name": "a", "Name": "b"`):                                             "letter case",
	`{"method": "ping", "Method": "tools/call"}`:                                 "letter case",
	`{"method": "tools/call", "params": {"name": "a"}, "paramſ": {"name": "b"}}`: "letter case",
	`{"method": "Tools/Call"}`:                                                   "another spelling",
	`{"method": ["tools/call"]}`:                                                 "not text",
	`{"method": "tools/call", "params": ["a"]}`:                                  "not a JSON object",
	call(`"name": ["a"]`):                                                        "names no tool",
	`[[` + call(`"name": "a"`) + `]]`:                                            "not a JSON object",
	`{}` + call(`"name": "a"`):                                                   "not valid JSON",
	`[{}`:                                                                        "not a JSON object",
	"\ufeff" + call(`"name": "a"`):                                               "not a JSON object",
	`[` + strings.Repeat("{},", MaxBatch) + `{}]`:                                "over 128",
}

func TestTools(t *testing.T) {
	for body, want := range bodies {
		tools, err := Tools([]byte(body))
		got := fmt.Sprint(tools)
		if err != nil {
			got = problem.Text(err)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%.80s: got %s, want %s", body, got, want)
		}
	}
}

// FuzzTools checks that a parser which ignores case, and takes the last of a repeated key, finds no other call.
func FuzzTools(f *testing.F) {
	for body := range bodies {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		tools, err := Tools(body)
		if err != nil {
			return
		}
		batch := make([]struct {
			Method string
			Params struct{ Name string }
		}, 1)
		if json.Unmarshal(body, &batch[0]) != nil {
			_ = json.Unmarshal(body, &batch) // what it cannot read, it does not call
		}
		for _, message := range batch {
			if message.Method == callMethod && !slices.Contains(tools, message.Params.Name) {
				t.Fatalf("%q is called, and Tools found %q", message.Params.Name, tools)
			}
		}
	})
}
