package pipe

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestRunReportsWhoFailedFirst(t *testing.T) {
	failure := errors.New("it failed")
	flood := func(w io.Writer) error { _, err := w.Write(make([]byte, 1<<20)); return err }
	if err := Run(flood, func(io.Reader) error { return failure }); !errors.Is(err, failure) {
		t.Errorf("after the reader failed: %v", err)
	}
	blame := func(r io.Reader) error { _, _ = io.ReadAll(r); return io.ErrUnexpectedEOF }
	if err := Run(func(io.Writer) error { return failure }, blame); !errors.Is(err, failure) {
		t.Errorf("after the writer failed: %v", err)
	}
}

func TestLimitTakesExactlyItsSize(t *testing.T) {
	var kept strings.Builder
	limit := &Limit{To: &kept, Left: 4}
	if _, err := fmt.Fprint(limit, "abcd"); err != nil || limit.Overflowed() {
		t.Fatalf("at the limit: %v", err)
	}
	if _, err := fmt.Fprint(limit, "e"); err == nil || !limit.Overflowed() || kept.String() != "abcd" {
		t.Errorf("past the limit: %v, with %q kept", err, &kept)
	}
}

func TestHeadAndTailKeepTheEndsOfAFlood(t *testing.T) {
	full := false
	head, tail := &Head{Keep: 6, Full: func() { full = true }}, new(Tail)
	for n := range 10_000 {
		if _, err := fmt.Fprintln(io.MultiWriter(head, tail), n); err != nil || full != (n > 2) {
			t.Fatalf("line %d: full %v, %v", n, full, err)
		}
	}
	if head.String() != "0\n1\n2\n" || tail.Lines(2) != "9998\n9999" || len(tail.Lines(10_000)) > 2<<10 {
		t.Errorf("they kept %q and %q", head, tail.Lines(10_000))
	}
}
