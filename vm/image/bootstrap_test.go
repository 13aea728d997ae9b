package image

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestBootstrapReportsTheSideThatFailedFirst(t *testing.T) {
	for script, want := range map[string]string{
		"tar -cf - debian": "<nil>",
		"exit 3":           "exit status 3",
		"yes":              "invalid tar header",
	} {
		bin := t.TempDir()
		if err := os.WriteFile(filepath.Join(bin, "mmdebstrap"), []byte("#!/bin/sh\n"+script), 0o755); err != nil {
			t.Fatal(err)
		}
		t.Setenv("PATH", bin)
		err := create(filepath.Join(bin, rootFile), func(layer *os.File) error {
			return bootstrap(t.Context(), t.TempDir(), layer, io.Discard)
		})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("with %q: got %v, want %s", script, err, want)
		}
	}
}
