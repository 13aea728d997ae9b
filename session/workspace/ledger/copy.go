package ledger

import (
	"bytes"
	"errors"
	"os"

	"cohort/vm/hostfs"
)

// Copy gives a copy of a machine the ledger of its original. Call it before the
// machine is copied, so that the ledger is never ahead.
func Copy(from, to Place) error {
	return errors.Join(copyLog(from, to.Log), (&Store{dir: from.Contents}).linkInto(to.Contents))
}

// copyLog parses no entries if it can help it, as there is one for each of the project's files.
func copyLog(from Place, to string) error {
	log, _ := os.ReadFile(from.Log) // The slow way has the error.
	if !bytes.HasPrefix(log, []byte(header+standingLine)) {
		l, err := read(from)
		if err != nil {
			return err
		}
		l.Copied = true
		return l.writeTo(to)
	}
	marked := make([]byte, 0, len(log)+1024)
	for line := range bytes.Lines(log) {
		// Reading stops at the first torn line, so any standing may be the last.
		if bytes.HasPrefix(line, []byte(standingLine)) && bytes.HasSuffix(line, []byte("\n")) {
			if l := new(Ledger); l.take(string(line)) == nil {
				l.Copied = true
				line = []byte(l.line())
			}
		}
		marked = append(marked, line...)
	}
	return hostfs.WritePrivate(to, marked)
}
