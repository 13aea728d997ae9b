package guest

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"cohort/vm/guest/reserve"
)

// keptCache is as much of the disks' content as is worth saving with a VM's memory.
const keptCache = 64 << 20

// ShedCache implements link.Guest. Outside a VM the cache is the host's, and the kernel refuses.
func (s *Services) ShedCache() {
	before := readMeminfo()
	cache := before("Active(file):") + before("Inactive(file):") + before("SReclaimable:") - before("Mapped:")
	if cache < keptCache || os.WriteFile("/proc/sys/vm/drop_caches", []byte("3"), 0) != nil {
		return
	}
	zeroFreePages(int(readMeminfo()("MemFree:") - before("MemFree:")))
}

func readMeminfo() (bytes func(field string) int64) {
	info, _ := os.ReadFile("/proc/meminfo") // Without it, there seems to be no cache.
	return func(field string) int64 { return reserve.Number(string(info), field) << 10 }
}

// zeroFreePages clears the pages that were freed last, since a VMM leaves out only those
// that are zero. The kernel clears what it gives out, and gives those out first.
func zeroFreePages(bytes int) {
	const step = 8 << 20
	area, err := unix.Mmap(-1, 0, bytes/step*step, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return // The saved memory is only larger.
	}
	defer unix.Munmap(area) //nolint:errcheck // It is the mapping above.
	for part := range slices.Chunk(area, step) {
		// With MADV_FREE, a program that needs the memory meanwhile gets it.
		if unix.Madvise(part, unix.MADV_POPULATE_WRITE) != nil || unix.Madvise(part, unix.MADV_FREE) != nil {
			return
		}
	}
}
