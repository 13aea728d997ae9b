// Package problem makes errors that tell a person what to do.
//
//	return problem.New("cannot read %s: %w", path, err).Hint("Check its permissions")
//
// The hint is a field, and is no part of the error's message. So such an error
// can be wrapped and joined like any other, and whatever shows it to a person
// must call Text, not Error. The package holds no state, starts no goroutines,
// and imports only the standard library.
package problem

import (
	"fmt"
	"strings"
)

// Error is an error that may have a hint and a kind. Its methods return copies.
type Error struct {
	message error
	hint    error // an error, so that it can wrap one
	kind    Kind
}

// New is fmt.Errorf for an error that is to get a hint, a detail or a kind.
func New(format string, args ...any) *Error {
	return &Error{message: fmt.Errorf(format, args...)}
}

// Detail adds lines to the message, such as the output of a program that failed.
func (e Error) Detail(format string, args ...any) *Error {
	e.message = fmt.Errorf("%w\n%w", e.message, fmt.Errorf(format, args...))
	return &e
}

// Hint says what the person can do, or what has become of their work.
func (e Error) Hint(format string, args ...any) error {
	e.hint = fmt.Errorf(format, args...)
	return &e
}

func (e *Error) Error() string { return e.message.Error() }

// Unwrap returns what the message and the hint wrap.
func (e *Error) Unwrap() []error {
	if e.hint == nil {
		return []error{e.message}
	}
	return []error{e.message, e.hint}
}

// Text words err for a person: its message, with each hint in it on the line
// after the part of the message that the hint belongs to.
func Text(err error) string {
	text, _ := render(err)
	return text
}

// HintOf returns the hints of err and of all that it wraps, one after another.
// It is empty when there are none.
func HintOf(err error) string {
	_, hints := render(err)
	return strings.Join(hints, "\n")
}

func render(err error) (text string, hints []string) {
	var wrapped []error
	switch e := err.(type) { //nolint:errorlint // This walks the tree itself.
	case nil:
		return "", nil
	case *Error:
		if text, hints = render(e.message); e.hint == nil {
			return text, hints
		}
		hint := Text(e.hint)
		return text + "\n" + hint, append(hints, hint)
	case *received:
		if e.Hint != "" {
			hints = []string{e.Hint}
		}
		return e.Full, hints
	case interface{ Unwrap() error }:
		wrapped = []error{e.Unwrap()}
	case interface{ Unwrap() []error }:
		wrapped = e.Unwrap()
	}
	rest := err.Error()
	for _, inner := range wrapped {
		innerText, innerHints := render(inner)
		if len(innerHints) == 0 {
			continue
		}
		hints = append(hints, innerHints...)
		if before, after, found := strings.Cut(rest, inner.Error()); found {
			text, rest = text+before+innerText, after
		} else { // The wrapper has shortened or reworded it.
			rest += "\n" + strings.Join(innerHints, "\n")
		}
	}
	return text + rest, hints
}
