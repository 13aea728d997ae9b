// Package startheap spares each command a garbage collection before it has begun. The
// libraries allocate a little over the 4 MB at which Go first collects. It imports
// next to nothing, so that it starts ahead of them.
package startheap

import (
	"os"
	"runtime/debug"
	"strings"
)

func init() {
	// A helper, such as a disk's guard, stays small for as long as its sandbox runs. The daemon sets its own pace.
	if os.Getenv("GOGC") == "" && !strings.HasPrefix(os.Args[0], "cohort-") {
		debug.SetGCPercent(200)
	}
}
