package daemon

import (
	"testing"
	"time"
)

func TestWhichBuildTakesOver(t *testing.T) {
	earlier, later := time.Unix(1, 0), time.Unix(2, 0)
	released := build{Path: "/usr/bin/cohort", Modified: earlier, Committed: earlier}
	for name, c := range map[string]struct {
		client, running build
		want            bool
	}{
		"itself":                       {released, released, false},
		"a rebuild in its place":       {build{released.Path, later, earlier}, released, true},
		"a later release elsewhere":    {build{"/opt/cohort", earlier, later}, released, true},
		"an earlier release elsewhere": {released, build{"/opt/cohort", earlier, later}, false},
		"the same release elsewhere":   {build{"/opt/cohort", later, earlier}, released, false},
		"a build of unknown age":       {build{Path: "/opt/cohort", Modified: later}, released, false},
		"against one of unknown age":   {released, build{Path: "/opt/cohort"}, false},
	} {
		if got := c.client.replaces(c.running); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
