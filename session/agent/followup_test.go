package agent

import (
	"strings"
	"testing"
)

func TestFollowUp(t *testing.T) {
	for name, want := range map[string]string{
		"claude": " --print --continue -- -hi", "codex": " resume --last -- -hi", "gemini": " --resume latest --prompt=-hi", "opencode": " run --continue -- -hi",
		"copilot": " --silent --continue --prompt=-hi", "pi": " --print --continue -- -hi", "qwen": " --continue --prompt=-hi",
	} {
		p, err := Load(t.TempDir(), name)
		if err != nil {
			t.Fatal(err)
		}
		if command, err := p.FollowUp("-hi"); !strings.HasSuffix(strings.Join(command, " "), want) {
			t.Errorf("%s: got %q, %v", name, command, err)
		}
	}
	if _, err := (&Profile{Headless: []string{promptMark}}).FollowUp("hi"); err == nil {
		t.Error("an agent that forgets was taken to remember")
	}
}
