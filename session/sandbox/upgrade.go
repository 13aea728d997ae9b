package sandbox

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"cohort/vm"
	"cohort/vm/egress"
	"cohort/vm/fault"
)

// An upgrade waits this long for requests under way, and for the last minute of it holds new ones.
const (
	upgradeLimit     = 3 * time.Minute
	upgradeHoldAfter = upgradeLimit - time.Minute
	// upgradeCommandWait lets a command end once it has had its reply.
	upgradeCommandWait = 2 * time.Second
	// upgradeTellAfter is the longest wait that needs no word.
	upgradeTellAfter = 500 * time.Millisecond
)

// An Upgrade is the daemon's part in HandOver.
type Upgrade struct {
	// Progress hears what is waited for.
	Progress vm.Progress
	// RunsCommand reports whether a client waits for a command in a sandbox.
	RunsCommand func() bool
	// Stop ends the context that the session was opened with.
	Stop func()
}

// HandOver stops the daemon, for one that is about to replace it, at a moment
// when that cuts no reply short. If ctx ends first, all goes on as before.
func (s *Sandboxes) HandOver(ctx context.Context, u Upgrade) error {
	holding, release := context.WithCancel(context.Background())
	defer release()
	keepHolding := context.AfterFunc(ctx, release)
	tellAt := time.Now().Add(upgradeTellAfter)
	drain := egress.Drain{Gateways: s.gateways, HoldAfter: upgradeHoldAfter, Limit: upgradeLimit, Waiting: func(busy []egress.Busy) {
		if !tellAt.IsZero() && time.Now().After(tellAt) {
			tellAt = time.Time{}
			u.Progress(vm.Step{Warning: true, Text: fmt.Sprintf("Cohort was upgraded, and its old daemon is finishing these requests first: %s\n"+
				"That takes at most %.0f minutes. `cohort daemon stop` cuts them short", listBusy(busy), upgradeLimit.Minutes())})
		}
	}}
	drain.Linger = func() time.Duration {
		if u.RunsCommand() {
			return upgradeCommandWait
		}
		return 0
	}
	if fault.Weak("drain") {
		drain.Limit = 0
	}
	cut := drain.Wait(holding)
	if !keepHolding() {
		return ctx.Err()
	}
	if len(cut) > 0 {
		u.Progress(vm.Step{Warning: true, Text: "These requests had not ended, and were cut short: " + listBusy(cut)})
	}
	u.Stop() // First, so that work in hand is taken up again and does not count as failed.
	var leaving sync.WaitGroup
	for _, conn := range s.connections() {
		leaving.Go(func() {
			conn.gateway.Close() // So programs drop the connections that they keep open, and make new ones.
			conn.Link.Leave()
		})
	}
	leaving.Wait()
	return nil
}

// connections lists those that have a gateway.
func (s *Sandboxes) connections() (all []*Conn) {
	for _, sb := range s.All() {
		if conn := sb.Conn(); conn != nil && conn.gateway != nil {
			all = append(all, conn)
		}
	}
	return all
}

func (s *Sandboxes) gateways() (all []*egress.Gateway) {
	for _, conn := range s.connections() {
		all = append(all, conn.gateway)
	}
	return all
}

func listBusy(busy []egress.Busy) string {
	const most = 4
	var names []string
	for _, b := range busy[:min(len(busy), most)] {
		names = append(names, b.Sandbox+" to "+b.Host)
	}
	if len(busy) > most {
		names = append(names, fmt.Sprintf("and %d more", len(busy)-most))
	}
	return strings.Join(names, ", ")
}
