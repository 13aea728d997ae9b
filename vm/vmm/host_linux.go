package vmm

import (
	"fmt"
	"os"
	"strings"
	"sync"
)

// cpuInfo is what the kernel says of the first CPU.
var cpuInfo = sync.OnceValue(func() map[string]string {
	data, _ := os.ReadFile("/proc/cpuinfo") // without it, no flag is found
	first, _, _ := strings.Cut(string(data), "\n\n")
	info := map[string]string{}
	for line := range strings.Lines(first) {
		key, value, _ := strings.Cut(line, ":")
		info[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return info
})

// cpuModel tells apart CPUs on which saved memory might not run. It leaves out
// the flags, which change with the host's kernel.
func cpuModel() string {
	info := cpuInfo()
	return fmt.Sprintf("%s (%s/%s/%s)", info["model name"], info["cpu family"], info["model"], info["stepping"])
}
