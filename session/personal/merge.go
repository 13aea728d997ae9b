package personal

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"cohort/session/personal/settings"
)

// maxMergedBytes is the size of the largest file that is merged. A guest's is parsed on the host.
const maxMergedBytes = 1 << 20

func isText(content []byte) bool {
	return len(content) <= maxMergedBytes && !bytes.Contains(content, []byte{0})
}

// merge makes in current the changes that lead from base to next. It fails for
// files that are no text, and for settings that cannot be parsed.
func merge(name string, base, current, next []byte) (merged []byte, ok bool) {
	switch {
	case bytes.Equal(base, current), bytes.Equal(current, next):
		return next, true
	case settings.Knows(name):
		merged, err := mergeSettings(name, base, current, next)
		return merged, err == nil
	case isText(base) && isText(current) && isText(next):
		return []byte(mergeLines(wholeLines(base), wholeLines(current), wholeLines(next))), true
	}
	return nil, false
}

func mergeSettings(name string, base, current, next []byte) ([]byte, error) {
	old, _ := settings.Parse(name, base) // The user may have saved it half done.
	has, hasErr := settings.Parse(name, current)
	wants, wantsErr := settings.Parse(name, next)
	if err := errors.Join(hasErr, wantsErr); err != nil {
		return nil, err
	}
	// A text that will do as it is keeps its comments.
	switch merged := settings.Merge(old, has, wants); {
	case settings.Equal(merged, wants):
		return next, nil
	case settings.Equal(merged, has):
		return current, nil
	default:
		return settings.Format(name, merged)
	}
}

// halfDone says what is wrong with next, if that alone keeps two settings files from being merged.
func halfDone(name string, current, next []byte) error {
	if !settings.Knows(name) || len(current) > maxMergedBytes {
		return nil
	}
	if _, err := settings.Parse(name, current); err != nil {
		return nil
	}
	_, err := settings.Parse(name, next)
	return err
}

func wholeLines(content []byte) string {
	if text := string(content); text != "" && !strings.HasSuffix(text, "\n") {
		return text + "\n"
	}
	return string(content)
}

// mergeLines never conflicts, as nobody is there to ask: a line goes if either side has
// removed it, and the new lines of both sides stay. Those of next come last, where they
// win in most programs. git's union would bring back a removed line that is next to a new one.
func mergeLines(base, current, next string) string {
	removed, added := make([]bool, len(base)), map[int]string{}
	for _, edit := range slices.Concat(udiff.Lines(base, current), udiff.Lines(base, next)) {
		for i := edit.Start; i < edit.End; i++ {
			removed[i] = true
		}
		if !strings.Contains("\n"+added[edit.Start], "\n"+edit.New) {
			added[edit.Start] += edit.New
		}
	}
	var merged strings.Builder
	for i := range len(base) {
		if merged.WriteString(added[i]); !removed[i] {
			merged.WriteByte(base[i])
		}
	}
	return merged.String() + added[len(base)]
}

// commonLines stands in for the base of two texts that have none.
func commonLines(a, b []byte) []byte {
	if !isText(a) || !isText(b) {
		return nil
	}
	edits := udiff.Lines(wholeLines(a), wholeLines(b))
	for i := range edits {
		edits[i].New = ""
	}
	common, _ := udiff.Apply(wholeLines(a), edits) // They are its own edits.
	return []byte(common)
}
