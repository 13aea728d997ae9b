package config

import (
	"strings"
	"time"

	"github.com/docker/go-units"

	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// Size is a number of bytes, written like "4GiB".
type Size int64

// The units of a Size.
const (
	MiB Size = 1 << 20
	GiB Size = 1 << 30
	TiB Size = 1 << 40
)

// A size needs its unit: a bare 4096 is megabytes to some and bytes to others.
var sizeSyntax = lazy.Compile(`(?i)^(\d{1,6}(?:\.\d+)?) ?([KMGT])i?B?$`)

// UnmarshalText reads G, GB, Gi and GiB alike, as VMMs and Docker do, and
// rounds up to a whole MiB.
func (s *Size) UnmarshalText(text []byte) error {
	parts := sizeSyntax().FindStringSubmatch(strings.TrimSpace(string(text)))
	if parts == nil {
		return problem.New("%.30q is not a size", text).Hint("Write a number and its unit, such as \"512MiB\" or \"1.5GiB\"")
	}
	bytes, err := units.RAMInBytes(parts[1] + parts[2])
	*s = (Size(bytes) + MiB - 1) / MiB * MiB
	return err
}

func (s Size) String() string { return units.BytesSize(float64(s)) }

// Duration is a positive length of time, written like "15m".
type Duration time.Duration

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(strings.ReplaceAll(string(text), " ", ""))
	if err != nil || parsed <= 0 {
		return problem.New("%.30q is not a length of time", text).Hint("Write it in s, m or h, such as \"15m\" or \"1h30m\"")
	}
	*d = Duration(parsed)
	return nil
}
