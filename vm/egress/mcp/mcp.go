// Package mcp reads which tools a message of the Model Context Protocol calls.
// It holds no state.
package mcp

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// MaxBatch bounds the messages in one body.
const MaxBatch = 128

const callMethod = "tools/call"

// form is the start of an OAuth request, which goes to the same host. No JSON starts so.
var form = lazy.Compile(`^[a-z_]+=`)

// Tools lists the tools that a body calls, in order. The body is one JSON-RPC
// message or a batch. It is an error if a server could find another call in it.
func Tools(body []byte) ([]string, error) {
	if form().Match(body) {
		return nil, nil
	}
	tools, err := read(jsontext.NewDecoder(bytes.NewBuffer(body), options), len(bytes.TrimRight(body, " \t\r\n")))
	if err != nil {
		return nil, problem.New("the body is not an MCP message that can be judged: %w", err).Hint("Send JSON-RPC in UTF-8, with each key once and in its own letter case")
	}
	return tools, nil
}

// Arguments are the tool's own business, so they may repeat a key or hold half a character.
var options = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

var errSyntax = errors.New("it is not valid JSON")

func read(in *jsontext.Decoder, size int) (tools []string, err error) {
	if in.PeekKind() != '[' {
		tools, err = appendCall(nil, in)
	} else {
		_, _ = in.ReadToken() // it has been peeked at
		for n := 0; err == nil && in.PeekKind() != ']'; n++ {
			if n == MaxBatch {
				return nil, fmt.Errorf("the batch has over %d messages", MaxBatch)
			}
			tools, err = appendCall(tools, in)
		}
		_, _ = in.ReadToken() // a failure leaves input over
	}
	if err == nil && in.InputOffset() != int64(size) {
		err = errSyntax
	}
	return tools, err
}

func appendCall(tools []string, in *jsontext.Decoder) ([]string, error) {
	message, err := members(in, "method", "params")
	if err != nil || message["method"] == nil { // a reply to the server's own request
		return tools, err
	}
	var method, name string
	if json.Unmarshal(message["method"], &method) != nil {
		return nil, errors.New("its method is not text")
	}
	if method != callMethod {
		if strings.Contains(strings.ToLower(method), callMethod) {
			return nil, errors.New("its method is another spelling of " + callMethod)
		}
		return tools, nil
	}
	params, err := members(jsontext.NewDecoder(bytes.NewBuffer(message["params"]), options), "name")
	if err == nil && (json.Unmarshal(params["name"], &name) != nil || name == "") {
		err = errors.New("the call names no tool")
	}
	return append(tools, name), err
}

// members reads an object and returns the named members, which share the input's memory.
func members(in *jsontext.Decoder, names ...string) (map[string]jsontext.Value, error) {
	if start, err := in.ReadToken(); err != nil || start.Kind() != '{' {
		return nil, errors.New("it is not a JSON object")
	}
	found := map[string]jsontext.Value{}
	for {
		token, err := in.ReadToken()
		if err != nil {
			return nil, errSyntax
		} else if token.Kind() == '}' {
			return found, nil
		}
		key := token.String()
		value, err := in.ReadValue()
		if err != nil {
			return nil, errSyntax
		}
		for _, name := range names {
			if !strings.EqualFold(key, name) {
				continue
			}
			if key != name || found[name] != nil {
				return nil, fmt.Errorf("%q is repeated, or in another letter case", name)
			}
			found[name] = value
		}
	}
}
