package cost

import (
	"context"
	"fmt"
	"slices"
	"time"

	"cohort/session/config"
	"cohort/session/price"
	"cohort/session/project"
	"cohort/session/sandbox"
	"cohort/vm/problem"
)

// A Budget says how one sandbox stands, or with no Sandbox all of them today.
type Budget struct {
	Sandbox string `json:"sandbox"`
	Spent   Spent  `json:"spent"`
	// Used is what counts against the limit. Beside Spent.USD it has the unpriced tokens, at the highest price.
	Used price.USD `json:"used"`
	// Limit is nil if there is none. It is the figure in File, and what the user has Raised it by.
	Limit  *price.USD `json:"limit"`
	File   string     `json:"file"`
	Raised price.USD  `json:"raised"`
	// Refused is when the sandbox was first held back, by either budget, while it is.
	Refused time.Time `json:"refused,omitzero"`
	// Problem says what is wrong with a file that it comes from, whose last good settings hold.
	Problem string `json:"problem,omitempty"`
}

// A raise holds for as long as the files give the figure that it was added to, so that the user's last word counts.
type raise struct {
	From price.USD `json:"from"`
	By   price.USD `json:"by"`
}

func newBudget(t tally, prices price.Table, configured *price.USD, r raise) (b Budget) {
	b.Spent, b.Used = t.total(prices)
	if configured != nil {
		if r.From == *configured {
			b.Raised = r.By
		}
		b.Limit = new(configured.Plus(b.Raised))
	}
	return b
}

// Reached reports whether it refuses the next request.
func (b Budget) Reached() bool { return b.Limit != nil && b.Used >= *b.Limit }

// Step is a raise that lets the work go on: half the configured figure, as often as it takes to leave some room. It needs a Limit.
func (b Budget) Step() price.USD {
	step := ((*b.Limit-b.Raised)/2 + price.Cent - 1) / price.Cent * price.Cent
	if step == 0 {
		step = price.Dollar
	}
	short := b.Used + step/2 - *b.Limit
	return max((short+step-1)/step, 1) * step
}

// Figures says how far a budget with a Limit is used, in the middle of a sentence.
func (b Budget) Figures() string {
	text := fmt.Sprintf("%s has used %s of its budget of $%s", b.Sandbox, b.Used, b.Limit.Number())
	if b.Sandbox == "" {
		text = fmt.Sprintf("all sandboxes have used %s of today's budget of $%s", b.Used, b.Limit.Number())
	}
	if b.Spent.Unpriced {
		text += ", with a model that has no price counted at the highest"
	}
	return text
}

// Command is the one that raises it by a Step.
func (b Budget) Command() string {
	if b.Sandbox == "" {
		return "cohort budget --today --raise " + b.Step().Number()
	}
	return "cohort budget " + b.Sandbox + " --raise " + b.Step().Number()
}

// budget is today's for a nil sandbox.
func (c *Costs) budget(sb *sandbox.Sandbox) (b Budget) {
	a, today := c.read(sb)
	user := c.Projects.User()
	if sb == nil {
		if b = newBudget(today.Tally, user.Prices, user.Budget.PerDay, today.Raise); b.Limit != nil {
			b.File = config.UserFile
		}
		return b
	}
	configured, file := sb.Project.Budget()
	b = newBudget(a.Tally, user.Prices, configured, a.Raise)
	b.Sandbox, b.File, b.Refused = sb.Name, file, a.Refused
	return b
}

// A Summary is how everything stands.
type Summary struct {
	// Date is the day that Today and Projects are for.
	Date  string
	Today Budget
	// Projects has what each spent today, by folder.
	Projects  map[string]Spent
	Sandboxes []Budget
}

// Summary works in memory.
func (c *Costs) Summary() Summary {
	_, today := c.read(nil)
	s := Summary{Date: today.Date, Today: c.budget(nil), Projects: map[string]Spent{}}
	for dir, t := range today.Projects {
		s.Projects[dir], _ = t.total(c.Projects.User().Prices)
	}
	sandboxes := c.Sandboxes.All()
	s.Sandboxes = slices.Grow(s.Sandboxes, len(sandboxes))
	for _, sb := range sandboxes {
		s.Sandboxes = append(s.Sandboxes, c.budget(sb))
	}
	return s
}

// Budgets lists today's and then each sandbox's, as the files stand now.
func (c *Costs) Budgets(ctx context.Context) (all []Budget) {
	problems := map[*project.Project]string{}
	today, _ := c.Budget(ctx, "") // It names no sandbox that could be missing.
	for _, sb := range c.Sandboxes.All() {
		if _, read := problems[sb.Project]; !read {
			problems[sb.Project] = problem.Text(sb.Project.ReadFiles(ctx))
		}
		b := c.budget(sb)
		b.Problem = problems[sb.Project]
		all = append(all, b)
	}
	return append([]Budget{today}, all...)
}

// Budget is a sandbox's, or for "" today's, as the files stand now.
func (c *Costs) Budget(ctx context.Context, name string) (Budget, error) {
	sb, mistake, err := c.readFiles(ctx, name)
	b := c.budget(sb)
	b.Problem = mistake
	return b, err
}

// readFiles returns the sandbox, or nil for "", and what is wrong with its files.
func (c *Costs) readFiles(ctx context.Context, name string) (sb *sandbox.Sandbox, mistake string, err error) {
	if name == "" {
		return nil, problem.Text(c.Projects.ReadUserFiles(ctx)), nil
	}
	if sb, err = c.Sandboxes.Get(name); err != nil {
		return nil, "", err
	}
	return sb, problem.Text(sb.Project.ReadFiles(ctx)), nil
}

// Raise adds to a sandbox's budget, or for "" to today's. As the user's own act, it may pass the project's figure.
func (c *Costs) Raise(ctx context.Context, name string, by price.USD) (Budget, error) {
	sb, _, err := c.readFiles(ctx, name)
	if err != nil {
		return Budget{}, err
	}
	c.changing.Lock()
	defer c.changing.Unlock()
	b := c.budget(sb)
	if b.Limit == nil && sb == nil {
		return b, problem.New("there is no daily budget to raise").Hint("usd_per_day under [budget] in your %s sets one", config.UserFile)
	} else if b.Limit == nil {
		return b, problem.New("%s has no budget to raise", name).Hint("usd under [budget] in your %s sets one", config.UserFile)
	}
	set := func(by price.USD) {
		c.edit(sb, func(a *account, today *day) {
			if r := (raise{*b.Limit - b.Raised, by}); sb == nil {
				today.Raise = r
			} else {
				a.Raise = r
			}
		})
	}
	set(b.Raised.Plus(by))
	if err := c.store(sb, false); err != nil {
		set(b.Raised)
		return b, err
	}
	c.updateHolds()
	return c.budget(sb), nil
}
