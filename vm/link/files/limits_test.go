package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
)

func TestEndlessListingsAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		format string
		limit  int
	}{"files": {"%d", maxFiles}, "folders": {"%d/file", maxFolders}} {
		t.Run(name, func(t *testing.T) {
			listed := 0
			remote := NewRemote(func(_ context.Context, _ io.Reader, answer io.Writer) (err error) {
				for batch := []byte("\n"); err == nil && listed < 2*c.limit; batch = batch[:0] {
					for range 1000 {
						listed++
						batch = append(batch, Entry{Name: fmt.Sprintf(c.format, listed), Version: Version{Kind: Plain}}.Line()...)
					}
					_, err = answer.Write(batch)
				}
				return err
			})
			if err := remote.Scan(t.Context(), true, nil); !errors.Is(err, errTooMany) || listed < c.limit || listed > c.limit+5000 {
				t.Errorf("after %d entries: %v", listed, err)
			}
		})
	}
}
