package peers

import (
	"fmt"
	"os"
	"testing"

	"cohort/test/rig"
)

// BenchmarkManyVMs types into one of several 1 GiB VMs that all show in one deck.
// One VM alone is the peer.
func BenchmarkManyVMs(b *testing.B) {
	for _, count := range []int{1, 12} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			u := rig.NewUser(b)
			u.Write(u.Home+"/config.toml", "agent = \"shell\"\n[sandbox]\nmemory = \"1GiB\"\n")
			var dirs []string
			for i := range count {
				dirs = append(dirs, u.Project(fmt.Sprint("p", i)))
				u.Run("pane", "new", u.Run("up", dirs[i]), "--", "sh", "-c", shell)
			}
			s := &session{terminal: attach(b, u.Command("cohort", dirs...))}
			s.wait(prompt, count)
			s.send("\x02E")
			times := s.echoes()
			var kib int
			for _, pid := range u.VMs() {
				memory, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
				rig.Must(b, err)
				kib += number(string(memory), "\nPss:")
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(milliseconds(times, 50), "echo-ms")
			b.ReportMetric(milliseconds(times, 95), "echo-p95-ms")
			b.ReportMetric(float64(kib)*1024/1e6, "MB-PSS")
		})
	}
}
