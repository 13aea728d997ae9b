package rig

import (
	"reflect"
	"strings"
	"testing"
)

// Equal ends the test unless got is want.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// Contains ends the test unless text has each of the parts.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// Steps runs a story's steps as subtests, in order, until one fails. Each
// builds on the one before, so that they can share their VMs.
func (u *User) Steps(steps ...Step) {
	story := u.T.(*testing.T)
	defer func() { u.T = story }()
	for _, step := range steps {
		if !story.Run(step.Name, func(t *testing.T) { u.T = t; step.Run(t) }) {
			return
		}
	}
}

// Step is one part of a story.
type Step struct {
	Name string
	Run  func(*testing.T)
}
