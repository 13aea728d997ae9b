package problem

import (
	"errors"
	"slices"
	"strings"
	"syscall"
)

// Wire is an error as it is sent to another process. A reply embeds it, and its
// zero value stands for no error.
type Wire struct {
	// Full has both the message and the hint. Earlier versions of Cohort send
	// and read only this and Kinds.
	Full    string `json:"error,omitempty"`
	Message string `json:"message,omitempty"`
	Hint    string `json:"hint,omitempty"`
	Kinds   []Kind `json:"causes,omitempty"`
}

// ToWire returns what is sent for err, which may be nil.
func ToWire(err error) Wire {
	if err == nil {
		return Wire{}
	}
	w := Wire{Full: Text(err), Message: err.Error(), Hint: HintOf(err)}
	for _, kind := range kinds {
		if errors.Is(err, kind) || kind == NoSpace && errors.Is(err, syscall.ENOSPC) {
			w.Kinds = append(w.Kinds, kind)
		}
	}
	return w
}

// Err returns the error that was sent, or nil.
func (w Wire) Err() error {
	if w.Full == "" {
		return nil
	}
	if w.Message == "" { // An earlier version has the hint after the first line.
		w.Message, w.Hint, _ = strings.Cut(w.Full, "\n")
	}
	return (*received)(&w)
}

// received is an error from another process.
type received Wire

func (r *received) Error() string { return r.Message }

func (r *received) Is(target error) bool {
	kind := kindOf(target)
	return kind != "" && slices.Contains(r.Kinds, kind)
}
