package config

import (
	"bytes"
	"errors"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// ErrNoText marks a file that ReadText found no text in.
var ErrNoText = errors.New("is missing or empty")

// ReadText returns a text file of the project in dir as UTF-8, with no BOM and no CRLF.
// The file must exist, and no symlink may lead it out of the project.
func ReadText(dir, name string) ([]byte, error) {
	data, err := readInside(dir, name)
	if err != nil {
		return nil, err
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil || len(data) == 0 {
		return nil, problem.New("%s %w", safetext.Escaped(filepath.Join(dir, name)), ErrNoText).Hint("Check its name and its content")
	}
	return bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), nil
}
