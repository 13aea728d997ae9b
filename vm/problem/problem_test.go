package problem_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"testing"

	"cohort/vm/problem"
)

func send(t *testing.T, err error) error {
	t.Helper()
	data, marshalErr := json.Marshal(problem.ToWire(err))
	if marshalErr != nil {
		t.Fatal(marshalErr)
	}
	return receive(t, string(data))
}

func receive(t *testing.T, data string) error {
	t.Helper()
	var w problem.Wire
	if err := json.Unmarshal([]byte(data), &w); err != nil {
		t.Fatal(err)
	}
	return w.Err()
}

func TestHintsStayOutOfTheMessage(t *testing.T) {
	full := problem.New("the %s is full", "disk").Hint("Free %d MiB", 5)
	locked := problem.New("it is locked").Hint("Unlock it")
	for name, c := range map[string]struct {
		err                 error
		message, hint, text string
	}{
		"plain":     {errors.New("no"), "no", "", "no"},
		"hinted":    {full, "the disk is full", "Free 5 MiB", "the disk is full\nFree 5 MiB"},
		"wrapped":   {fmt.Errorf("start: %w", locked), "start: it is locked", "Unlock it", "start: it is locked\nUnlock it"},
		"shortened": {fmt.Errorf("%.5w…", locked), "it is…", "Unlock it", "it is…\nUnlock it"},
		"two hints": {problem.New("start: %w", locked).Hint("Or wait"), "start: it is locked", "Unlock it\nOr wait", "start: it is locked\nUnlock it\nOr wait"},
		"detail":    {problem.New("git failed").Detail("%s", "fatal").Hint("Retry"), "git failed\nfatal", "Retry", "git failed\nfatal\nRetry"},
		"joined": {errors.Join(full, errors.New("no"), locked), "the disk is full\nno\nit is locked", "Free 5 MiB\nUnlock it",
			"the disk is full\nFree 5 MiB\nno\nit is locked\nUnlock it"},
	} {
		for where, err := range map[string]error{"here": c.err, "sent": send(t, c.err), "sent twice": send(t, send(t, c.err))} {
			if err.Error() != c.message || problem.HintOf(err) != c.hint || problem.Text(err) != c.text {
				t.Errorf("%s, %s: message %q, hint %q, text %q", name, where, err, problem.HintOf(err), problem.Text(err))
			}
		}
	}
}

func TestCausesAreFound(t *testing.T) {
	err := problem.New("open: %w", &fs.PathError{Err: fs.ErrNotExist}).Hint("Mind that %w", fs.ErrClosed)
	if !errors.Is(err, fs.ErrNotExist) || !errors.Is(err, fs.ErrClosed) || !errors.As(err, new(*fs.PathError)) {
		t.Error("a wrapped error is not found")
	}
	if errors.Is(err, problem.New("another")) {
		t.Error("two errors with no kind match")
	}
}

func TestKindsSurviveSending(t *testing.T) {
	damaged := problem.New("damaged").Kind(problem.Damaged)
	err := fmt.Errorf("the image is %w: %w", damaged, syscall.ENOSPC)
	for _, err := range []error{err, send(t, err), send(t, send(t, err))} {
		if !errors.Is(err, damaged) || !errors.Is(err, problem.Damaged) || !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("%#v has lost a kind", err)
		}
		if errors.Is(err, problem.Stopped) || errors.Is(err, syscall.EIO) {
			t.Errorf("%#v has gained a kind", err)
		}
	}
	if err := send(t, nil); err != nil {
		t.Errorf("no error arrives as %v", err)
	}
}

func TestEarlierVersionsAreUnderstoodAndUnderstand(t *testing.T) {
	// The daemon's socket spelt its keys in lower case, and a remote host with capitals.
	for _, reply := range []string{`{"error":"it is off\nStart it","causes":["stopped"]}`, `{"Error":"it is off\nStart it","Causes":["stopped"]}`} {
		err := receive(t, reply)
		if err.Error() != "it is off" || problem.HintOf(err) != "Start it" || !errors.Is(err, problem.Stopped) {
			t.Errorf("%s is read as %#v", reply, err)
		}
	}
	data, err := json.Marshal(problem.ToWire(problem.New("it is off").Kind(problem.Stopped).Hint("Start it")))
	var earlier struct {
		Error  string
		Causes []string
	}
	if err := errors.Join(err, json.Unmarshal(data, &earlier)); err != nil || fmt.Sprint(earlier) != "{it is off\nStart it [stopped]}" {
		t.Errorf("an earlier version reads %q, %v", earlier, err)
	}
}
