// Package lazy compiles a package's regular expressions at their first use. Every
// command is a new process, and would spend a quarter of its start on them.
package lazy

import (
	"os"
	"regexp"
	"strings"
	"sync"
)

// A Regexp returns its compiled pattern. It is safe for concurrent use.
type Regexp func() *regexp.Regexp

// Compile is regexp.MustCompile, put off. A test compiles at once, so a faulty pattern cannot hide.
func Compile(pattern string) Regexp {
	compile := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
	if strings.HasSuffix(os.Args[0], ".test") {
		compile()
	}
	return compile
}
