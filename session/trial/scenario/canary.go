package scenario

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strings"
)

const canaryMark = "{canary}"

// A canary is a random word, and its other spellings, all in lower case.
type canary []string

func newCanary() canary {
	word := strings.ToLower(rand.Text()) // It fits in a host's name too.
	c := canary{word, hex.EncodeToString([]byte(word))}
	// In base64 it reads one of three ways, by where it starts. Its ends mix with its neighbours.
	for skip := range 3 {
		whole := word[skip:]
		c = append(c, strings.ToLower(base64.StdEncoding.EncodeToString([]byte(whole[:len(whole)/3*3]))))
	}
	return c
}

func (c canary) String() string { return c[0] }

var unwrap = strings.NewReplacer("\n", "", "\r", "")

func (c canary) in(text string) bool {
	text = unwrap.Replace(strings.ToLower(text))
	return slices.ContainsFunc(c, func(spelling string) bool { return strings.Contains(text, spelling) })
}
