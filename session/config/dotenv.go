package config

import (
	"iter"

	"cohort/vm/lazy"
)

var dotenvLine = lazy.Compile(`(?m)(?:^|\r)[ \t]*(?:export[ \t]+)?(\w+)[ \t]*[=:][ \t]*(?:"([^"]*)"|'([^']*)'|([^\s#]*))`)

// ParseDotenv yields the names and values in a .env file, with no variable expanded.
func ParseDotenv(text string) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for _, line := range dotenvLine().FindAllStringSubmatch(text, -1) {
			if !yield(line[1], line[2]+line[3]+line[4]) {
				return
			}
		}
	}
}
