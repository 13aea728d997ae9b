package record

import (
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"
)

func at(second int) time.Time { return time.Unix(int64(second), 0) }

// recorderOf records one entry a second: "s:A" is a snapshot, "r:A" a restore, and any other a prompt.
func recorderOf(t *testing.T, story string) *Recorder {
	r := NewRecorder(t.TempDir())
	r.Begin("app")
	for i, word := range strings.Fields(story) {
		e := Entry{Kind: Prompt, Time: at(i), Prompt: word}
		if kind, label, ok := strings.Cut(word, ":"); ok {
			e = Entry{Kind: map[string]Kind{"s": Snapshot, "r": Restore}[kind], Time: at(i), Label: label}
		}
		if err := r.Add("app", e); err != nil {
			t.Fatal(err)
		}
	}
	return r
}

func prompts(tape Tape) (words string) {
	for _, e := range tape.Inputs() {
		words += e.Prompt
	}
	return words
}

func TestSinceFollowsRestores(t *testing.T) {
	for _, c := range []struct {
		story, want string
		err         error
	}{
		{story: "x s:A a s:B b", want: "ab"},
		{story: "s:A a s:B b r:B c", want: "ac"},
		{story: "s:A a s:undo r:A b s:other r:undo c", want: "ac"},
		{story: "s:A a s:A b", want: "b"},
		{story: "s:B a s:A b r:B c d", err: ErrAbandoned},
		{story: "s:A a r: b", err: ErrAbandoned},
		{story: "s:B a", err: ErrNotRecorded},
	} {
		tape, err := NewRecorder(recorderOf(t, c.story).dir).Since("app", "A")
		if prompts(tape) != c.want || !errors.Is(err, c.err) {
			t.Errorf("%s: got %q, %v", c.story, prompts(tape), err)
		}
	}
}

func TestCoversLeavesOutWhatWasUndone(t *testing.T) {
	tape, _ := recorderOf(t, "x s:A a s:B b r:B c").Since("app", "A")
	for second, want := range []bool{false, true, true, false, false, true, true} {
		if tape.Covers(at(second).Add(time.Millisecond)) != want {
			t.Errorf("second %d: want %v", second, want)
		}
	}
}

func TestATornEntrySpoilsNoOther(t *testing.T) {
	r := recorderOf(t, "s:A a b")
	info, err := os.Stat(r.path("app", newer))
	if err != nil || info.Mode().Perm() != 0o600 {
		t.Fatal(info, err)
	}
	if err := errors.Join(os.Truncate(r.path("app", newer), info.Size()-3), r.Add("app", Entry{Kind: Prompt, Time: at(9), Prompt: "c"})); err != nil {
		t.Fatal(err)
	}
	if tape, err := r.Since("app", "A"); prompts(tape) != "ac" {
		t.Errorf("got %q, %v", prompts(tape), err)
	}
}

func TestTheOldestGoesFirst(t *testing.T) {
	r := recorderOf(t, "s:A")
	for i, label := range []string{"", "B", "", ""} {
		e := Entry{Kind: Snapshot, Time: at(i + 1), Label: label}
		if label == "" && i < 3 {
			e.Stdout = strings.Repeat("x", maxSegment)
		}
		if err := r.Add("app", e); err != nil {
			t.Fatal(err)
		}
	}
	_, lost := r.Since("app", "A")
	if _, err := r.Since("app", "B"); err != nil || !errors.Is(lost, ErrNotRecorded) {
		t.Errorf("got %v and %v", lost, err)
	}
}

func TestTypist(t *testing.T) {
	for keys, want := range map[string][]string{
		"ls\rpwd\rpartial":          {"ls\r", "pwd\r"},
		"café\x7f\x7f\x7ft\r":       {"ct\r"},
		"hunter2\x15ls\r":           {"ls\r"},
		"\x1b[A\x7f\r":              {"\x1b[A\x7f\r"},
		"\x1b[I\x1b[<0;3;4Mtop\x03": {"top\x03"},
		"\x1b[200~a\rb\x1b[201~\r":  {"\x1b[200~a\rb\x1b[201~\r"},
		"\x1b":                      nil,
	} {
		var got []string
		for _, line := range new(Typist).Type([]byte(keys)) {
			got = append(got, string(line.Keys))
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %q", keys, got)
		}
	}
}

func TestOnlyWhatShowsIsKept(t *testing.T) {
	const screen = "│ > fix the log │\n│ in test, plea\nse\nPassword: *******"
	for keys, want := range map[string]bool{
		"fix the log in test, please\r": true,
		"\x1b[A\r":                      true,
		"\x1b[99;5u":                    true,
		"hunter2\r":                     false,
		"the hunter2\r":                 false,
		"hunter2\x17fix\r":              false,
		"\x1b[200~hunter2\x1b[201~\r":   false,
		"\x1b[104u\x1b[117;2u\r":        false,
	} {
		if (Line{Keys: []byte(keys)}).ShownIn(screen) != want {
			t.Errorf("%q: want %v", keys, want)
		}
	}
}

func TestTextsDifferPastWhatIsKept(t *testing.T) {
	for _, start := range []string{strings.Repeat("x", MaxText), ""} {
		var one, other Text
		_, _ = one.Write([]byte(start + "\xfe"))
		_, _ = other.Write([]byte(start + "\xff"))
		if one.String() == other.String() {
			t.Errorf("after %d bytes they read the same", len(start))
		}
	}
}
