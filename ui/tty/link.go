package tty

import (
	"fmt"
	"net/url"
)

// safeLink returns target as printable ASCII, or "" unless it leads to the web.
// Any other scheme would let a pane offer the host's files and programs.
func safeLink(target string) string {
	if u, err := url.Parse(target); err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return ""
	}
	var b []byte
	for _, c := range []byte(target) {
		if c <= ' ' || c > '~' {
			b = fmt.Appendf(b, "%%%02X", c)
		} else {
			b = append(b, c)
		}
	}
	return string(b)
}
