package view

import (
	"slices"

	"cohort/session"
	"cohort/session/cost"
	"cohort/session/layout"
	"cohort/session/pane"
	"cohort/ui/deck/look"
	"cohort/vm/lease"
	"cohort/vm/safetext"
)

// An index says where in the state's lists each thing is. A frame looks up every pane, and there can be thousands.
type index struct {
	panes              map[layout.PaneID]int
	sandboxes, budgets map[string]int
	missing            map[[2]string]int // leases, by sandbox and secret
	names              []string          // of the sandboxes
}

func (x *index) build(state *session.State) {
	x.panes = positions(state.Panes, func(p *pane.Info) layout.PaneID { return p.ID })
	x.sandboxes = positions(state.Sandboxes, func(sb *session.Sandbox) string { return sb.Name })
	x.budgets = positions(state.Costs.Sandboxes, func(b *cost.Budget) string { return b.Sandbox })
	x.missing = map[[2]string]int{}
	for i, l := range slices.Backward(state.Leases) {
		if l.State == lease.Missing {
			x.missing[[2]string{l.Sandbox, l.Secret}] = i
		}
	}
	x.names = x.names[:0]
	for i := range state.Sandboxes {
		x.names = append(x.names, state.Sandboxes[i].Name)
	}
}

func positions[T any, K comparable](items []T, key func(*T) K) map[K]int {
	at := make(map[K]int, len(items))
	for i := range items {
		at[key(&items[i])] = i
	}
	return at
}

func lookUp[T any, K comparable](items []T, at map[K]int, key K) (found T) {
	if i, ok := at[key]; ok {
		return items[i]
	}
	return found
}

// Pane returns a pane, or the zero one.
func (c *Common) Pane(id layout.PaneID) pane.Info { return lookUp(c.State.Panes, c.index.panes, id) }

// Focused returns the focused pane, or the zero one.
func (c *Common) Focused() pane.Info { return c.Pane(c.State.Layout.Focused()) }

// Sandbox returns a sandbox, or the zero one.
func (c *Common) Sandbox(name string) session.Sandbox {
	return lookUp(c.State.Sandboxes, c.index.sandboxes, name)
}

// MissingLease returns a sandbox's lease of a secret if that is missing, or else the zero one.
func (c *Common) MissingLease(sandbox, secret string) lease.Lease {
	return lookUp(c.State.Leases, c.index.missing, [2]string{sandbox, secret})
}

// ShortName fits a sandbox's name into a width, and keeps what tells it from the others.
func (c *Common) ShortName(sandbox string, width int) string {
	return look.Distinct(safetext.Line(sandbox), c.index.names, width)
}
