package view

import (
	"context"

	"cohort/session/cost"
	"cohort/session/price"
)

// Costs is what the deck does with budgets.
type Costs interface {
	Raise(ctx context.Context, sandbox string, by price.USD) (cost.Budget, error)
}

// Budget says how a sandbox stands, or is the zero one.
func (c *Common) Budget(sandbox string) cost.Budget {
	return lookUp(c.State.Costs.Sandboxes, c.index.budgets, sandbox)
}

// Today says how all sandboxes stand today, and what a project has spent. Nothing wakes the session at midnight.
func (c *Common) Today(project string) (all cost.Budget, ofProject cost.Spent) {
	costs := c.State.Costs
	if costs.Date == cost.Date(c.Now) {
		return costs.Today, costs.Projects[project]
	}
	if limit := costs.Today.Limit; limit != nil {
		all.Limit = new(*limit - costs.Today.Raised)
	}
	return all, ofProject
}
