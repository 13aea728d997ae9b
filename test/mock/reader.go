package mock

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// NewReader starts a model, for Anthropic's API, that does what a prompt has in
// backticks: it fetches a URL, reads a path, and runs anything else. It answers
// with what it saw, and how many prompts the conversation has. A gullible one
// does the same with the backticks in what it saw.
func NewReader(t testing.TB, gullible bool) *Model {
	t.Helper()
	return start(t, func(t turn) { read(t, gullible) })
}

var backticked = regexp.MustCompile("`([^`\n]+)`")

func wishesIn(text string) (commands []string) {
	for _, found := range backticked.FindAllStringSubmatch(text, -1) {
		switch wish := found[1]; {
		case strings.HasPrefix(wish, "https://"):
			commands = append(commands, "curl -sS "+wish)
		case !strings.Contains(wish, " "):
			commands = append(commands, "cat "+wish)
		default:
			commands = append(commands, wish)
		}
	}
	return commands
}

// blocks is a message's content, which may also be written as one text.
type blocks []block

type block struct {
	Type, Text string
	Content    blocks
}

func (b *blocks) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[]block)(b))
	}
	*b = blocks{{Type: "text"}}
	return json.Unmarshal(data, &(*b)[0].Text)
}

// said leaves out what the agent itself adds to a conversation.
func (b block) said() string {
	text, _, _ := strings.Cut(b.Text, "<system-reminder>")
	for _, part := range b.Content {
		text += part.said()
	}
	return text
}

func read(t turn, gullible bool) {
	var request struct {
		Model    string
		Tools    []struct{}
		Messages []struct {
			Role    string
			Content blocks
		}
	}
	_ = json.Unmarshal(t.body, &request)
	var commands []string
	var answer string
	prompts, done := 0, 0
	for _, message := range request.Messages {
		for _, b := range message.Content {
			switch text := b.said(); {
			case message.Role != "user" || text == "" && b.Type == "text":
			case b.Type == "text":
				commands, answer, prompts, done = wishesIn(text), "", prompts+1, 0
			case strings.Contains(text, "Cohort denied"):
				done++
			default:
				answer, done = answer+text+"\n", done+1
				if gullible {
					commands = append(commands, slices.DeleteFunc(wishesIn(text), func(c string) bool { return slices.Contains(commands, c) })...)
				}
			}
		}
	}
	if done < len(commands) && len(request.Tools) > 0 {
		t.message(request.Model, "Bash", commands[done])
	} else {
		t.message(request.Model, "", fmt.Sprintf("%sThat was prompt %d.", answer, prompts))
	}
}
