package kube

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cohort/vm"
	"cohort/vm/problem"
)

func (c *Cluster) owns(object meta.Object) bool {
	return object.GetLabels()[ownerLabel] == c.options.Owner
}

// createPatiently makes an object, or finds that the owner has made it. It waits
// for as long as the quota is full or the API server is away.
func (c *Cluster) createPatiently(ctx context.Context, k kind, wanted, made meta.Object, report vm.Progress) error {
	wait := waiting{report: report}
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		// A request that was called off might still make the object, after the caller has cleared up.
		err := c.current().create(context.WithoutCancel(ctx), k, wanted, made)
		if apierrors.IsAlreadyExists(err) || overQuota(err) && pause > minPause { // An answer may have been lost.
			if found := c.current().get(ctx, k, wanted.GetName(), made); found == nil && !c.owns(made) {
				return problem.New("%s/%s is in the way, and is not yours", k.plural, wanted.GetName()).Hint("Cohort has left it alone. Ask its owner to delete it")
			} else if found == nil {
				return nil
			}
		}
		switch {
		case overQuota(err) && k == pods:
			wait.warn(vm.NoRoom, quotaReason(err))
		case overQuota(err):
			wait.warn(vm.OtherObstacle, quotaReason(err))
		case errors.Is(err, vm.ErrUnreachable):
			wait.say(err.Error())
		case !apierrors.IsAlreadyExists(err) && !apierrors.IsConflict(err): // Those who count against one quota can collide.
			return err
		}
		// Those who wait together must not all come back together.
		if err := vm.Sleep(ctx, pause/2+time.Duration(rand.Int64N(int64(pause/2)))); err != nil {
			return wait.explain(err)
		}
	}
}
