package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// smallHeap is the most that may double between collections, which is Go's default.
const smallHeap = 96 << 20

// limitGarbage keeps a large heap from doubling. Most of one is screens and buffers,
// which hold no pointers, so collecting it more often costs little. GOGC goes before this.
// percent is the setting in force, or 0 if that is not known.
func limitGarbage(percent int) {
	if os.Getenv("GOGC") != "" {
		return
	}
	inUse := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(inUse)
	wanted := garbagePercent(inUse[0].Value.Uint64() + inUse[1].Value.Uint64())
	if wanted != percent {
		debug.SetGCPercent(wanted) // It stops the world.
	}
	runtime.AddCleanup(new(*int), limitGarbage, wanted) // That runs after the next collection.
}

// garbagePercent allows as much garbage as smallHeap, or a third of what is in use if that is more.
func garbagePercent(inUse uint64) int {
	return int(max(100*smallHeap/max(inUse, smallHeap), 33))
}
