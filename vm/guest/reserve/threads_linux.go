package reserve

import (
	"runtime"
	"sync"
)

// Threads starts those that this process may need. Go keeps an idle thread for ever, and
// crashes if it is refused a new one, as it may be when programs have got round their level.
func Threads() {
	const running, inSystemCalls = 4, 16
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), running))
	var started sync.WaitGroup
	started.Add(running + inSystemCalls)
	for range running + inSystemCalls {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			started.Done()
			started.Wait()
		}()
	}
	started.Wait()
}
