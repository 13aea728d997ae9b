package daemon

import (
	"context"
	"errors"

	"cohort/store"
	"cohort/vm/problem"
)

// Repair rebuilds a damaged database. It returns where it has put the damaged
// one, or "" if there was no damage. It stops the daemon; sandboxes run on.
func (c Client) Repair(ctx context.Context) (damaged string, err error) {
	if err := c.Home.Create(); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, waitTimeout, problem.New("the daemon does not stop").Hint("`cohort daemon status` names its process and its log"))
	defer cancel()
	for ctx.Err() == nil {
		lock, err := becomeTheDaemon(ctx, c.Home)
		if err != nil {
			return "", err
		} else if lock == nil {
			_ = c.Stop(ctx) // It may die of the damage. The lock tells whether it has gone.
			continue
		}
		err = store.Repair(c.Home.Database())
		lock.Close()
		if errors.Is(err, store.ErrWhole) {
			return "", nil
		}
		return store.DamagedPath(c.Home.Database()), err
	}
	return "", context.Cause(ctx)
}
