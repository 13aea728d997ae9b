//go:build linux

package userns

import "testing"

func TestSubordinate(t *testing.T) {
	for table, want := range map[string][2]int{
		"":                                     {0, 100000},
		"ann:100000:65536":                     {100000, 165536},
		"1000:300000:65536\r\n":                {300000, 365536},
		"ann:100000:1000\nann:200000:70000\n":  {200000, 270000},
		"# a note\n\nanna:100000:65536\nann\n": {0, 165536},
	} {
		if start, free := subordinate(table, "ann", "1000"); [2]int{start, free} != want {
			t.Errorf("%q: start %d and free %d, want %d", table, start, free, want)
		}
	}
}
