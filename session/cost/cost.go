// Package cost prices what sandboxes ask of models, keeps the totals and enforces the budgets.
//
// Costs owns each sandbox's account and today's, under mu, and stores them after every call. The
// history is in the database alone. One goroutine runs while a sandbox is held back, to see when that ends.
package cost

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"cohort/session/background"
	"cohort/session/events"
	"cohort/session/home"
	"cohort/session/pane"
	"cohort/session/project"
	"cohort/session/sandbox"
	"cohort/store"
	"cohort/vm/egress"
	"cohort/vm/egress/modelapi"
	"cohort/vm/problem"
)

const (
	storedAccounts store.Table[account] = "accounts" // by sandbox
	storedDay      store.Value[day]     = "today"
)

// Costs serves one session.
type Costs struct {
	Work      *background.Group
	Home      home.Home
	DB        *store.DB
	Events    *events.Hub
	Projects  *project.Projects
	Sandboxes *sandbox.Sandboxes
	Panes     *pane.Panes
	// Charged hears of each call, once it is counted. It must not block.
	Charged func(*sandbox.Sandbox, modelapi.Call, Spent)

	// changing is held for a whole change, with its storing and its notices. Writing
	// an account or today also takes mu, so that a deck never waits for the disk.
	changing sync.Mutex
	unstored []entry
	holds    map[*sandbox.Sandbox]hold
	watching bool

	mu       sync.Mutex
	accounts sandbox.Slot[account]
	day      day
	failure  error // of the last attempt to store
}

// An account is one sandbox's. It is on the host, so no restore takes it back.
type account struct {
	Sandbox string `json:"sandbox"`
	// Created tells it from an earlier sandbox with the same name.
	Created time.Time `json:"created"`
	Tally   tally     `json:"tally"`
	Raise   raise     `json:"raise,omitzero"`
	// Models are the names that its history keeps apart.
	Models []string `json:"models,omitempty"`
	// Refused is when it was first held back, while it is.
	Refused time.Time `json:"refused,omitzero"`
}

// A day is the account of all sandboxes since midnight here.
type day struct {
	Date  string `json:"date"`
	Tally tally  `json:"tally"`
	Raise raise  `json:"raise,omitzero"`
	// Projects is by folder. The map is replaced, never changed.
	Projects map[string]tally `json:"projects,omitempty"`
}

// Date names the day of a time, in its own zone.
func Date(t time.Time) string { return t.Format(time.DateOnly) }

// read returns a sandbox's account, and today's. sb may be nil.
func (c *Costs) read(sb *sandbox.Sandbox) (a account, today day) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if today.Date = Date(time.Now()); c.day.Date == today.Date {
		today = c.day
	}
	if sb != nil {
		a = c.accounts.Get(sb)
	}
	return a, today
}

// edit changes what read returns. The caller holds c.changing.
func (c *Costs) edit(sb *sandbox.Sandbox, change func(*account, *day)) {
	a, today := c.read(sb)
	change(&a, &today)
	c.Events.Edit(&c.mu, func() {
		if c.day = today; sb != nil {
			c.accounts.Set(sb, a)
		}
	})
}

// Load reads the stored totals.
func (c *Costs) Load() error {
	c.changing.Lock()
	defer c.changing.Unlock()
	c.holds = map[*sandbox.Sandbox]hold{}
	if err := c.DB.Update(func(tx *store.Tx) (err error) {
		if c.day, _, err = storedDay.Get(tx); err != nil {
			return err
		}
		accounts, err := storedAccounts.List(tx, "")
		for _, a := range accounts {
			if sb, gone := c.Sandboxes.Get(a.Sandbox); gone == nil && sb.Record().Created.Equal(a.Created) {
				c.accounts.Set(sb, a)
			} else {
				err = errors.Join(err, storedAccounts.Delete(tx, a.Sandbox))
			}
		}
		return err
	}); err != nil {
		return err
	}
	c.updateHolds()
	return nil
}

// Close stores what could not be stored before.
func (c *Costs) Close() error {
	c.changing.Lock()
	defer c.changing.Unlock()
	return c.retryStore()
}

// retryStore does nothing unless the last attempt failed. The caller holds c.changing.
func (c *Costs) retryStore() error {
	if c.failure == nil {
		return nil
	}
	return c.store(nil, false)
}

// store writes today's account and that of sb, which may be nil, and all that earlier attempts left. The caller holds c.changing.
func (c *Costs) store(sb *sandbox.Sandbox, onlyCounts bool) error {
	changed := c.Sandboxes.Where(func(other *sandbox.Sandbox) bool { return other == sb || c.failure != nil })
	err := c.DB.Update(func(tx *store.Tx) error {
		tx.OnlyCounts = onlyCounts
		err := errors.Join(storedDay.Put(tx, c.day), addToHistory(tx, c.unstored))
		for _, sb := range changed {
			a := c.accounts.Get(sb)
			a.Sandbox, a.Created = sb.Name, sb.Record().Created
			err = errors.Join(err, storedAccounts.Put(tx, sb.Name, a))
		}
		return err
	})
	if err == nil {
		c.unstored = nil
	} else {
		err = problem.New("cannot store what the agents have spent: %w", err).Hint("Check that there is room in %s", c.Home.State)
		if len(c.unstored) > maxEntries {
			c.unstored = shorten(c.unstored)
		}
		if c.failure == nil {
			c.Events.Report("", err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = err
	return err
}

// Forget ends a removed sandbox's budget. Its totals stay.
func (c *Costs) Forget(sb *sandbox.Sandbox) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	c.updateHolds()
	return c.DB.Update(func(tx *store.Tx) error { return storedAccounts.Delete(tx, sb.Name) })
}

// Of returns what a sandbox has spent since it was made.
func (c *Costs) Of(sb *sandbox.Sandbox) Spent {
	a, _ := c.read(sb)
	spent, _ := a.Tally.total(c.Projects.User().Prices)
	return spent
}

// Models is what a sandbox's gateway asks and tells.
func (c *Costs) Models(sb *sandbox.Sandbox) egress.Models { return meter{c, sb} }

type meter struct {
	costs   *Costs
	sandbox *sandbox.Sandbox
}

func (m meter) Admit(signedIn bool) error {
	if m.sandbox.Settings().Unmetered {
		return nil
	}
	return m.costs.admit(m.sandbox, signedIn)
}

func (m meter) Done(call modelapi.Call) {
	if m.sandbox.Settings().Unmetered {
		return
	}
	call.Model, call.Usage = modelName(call.Model), bounded(call.Usage)
	m.costs.Charged(m.sandbox, call, m.costs.charge(m.sandbox, call))
}

func (c *Costs) charge(sb *sandbox.Sandbox, call modelapi.Call) Spent {
	if call.Usage == (modelapi.Usage{}) && call.Searches == 0 {
		return Spent{}
	}
	spent := Spent{Usage: call.Usage, Subscription: call.SignedIn}
	usd, priced := c.Projects.User().Prices.Of(call)
	if spent.Unpriced = !priced && !call.SignedIn; priced && !call.SignedIn {
		spent.USD = usd.Float()
	}

	c.changing.Lock()
	defer c.changing.Unlock()
	c.edit(sb, func(a *account, today *day) {
		model, dir := a.admitName(call.Model), sb.Project.Dir
		projects := map[string]tally{}
		maps.Copy(projects, today.Projects)
		projects[dir] = projects[dir].plus(model, spent, usd)
		a.Tally, today.Tally, today.Projects = a.Tally.plus(model, spent, usd), today.Tally.plus(model, spent, usd), projects
		row := Row{Day: today.Date, Sandbox: sb.Name, Project: dir, Model: model, Spent: spent, Estimated: call.Estimated}
		c.unstored = append(c.unstored, entry{row, time.Now()})
	})
	_ = c.store(sb, true) // It has told the user, and admit tries again.
	return spent
}

// admitName returns the name under which a model is kept.
func (a *account) admitName(model string) string {
	if !slices.Contains(a.Models, model) {
		if len(a.Models) >= maxModels {
			return otherModels
		}
		a.Models = append(slices.Clip(a.Models), model)
	}
	return model
}
