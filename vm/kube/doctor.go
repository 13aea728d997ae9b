package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	authorization "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"cohort/vm"
	"cohort/vm/problem"
)

// needed is every right that Cohort uses, but for listing the nodes, which it can do without.
var needed = []struct {
	kind
	verbs []string
}{
	{pods, []string{"create", "get", "list", "watch", "patch", "delete"}},
	{kind{"", "pods/exec"}, []string{"create", "get"}},
	{claims, []string{"create", "get", "list", "patch", "delete"}},
	{events, []string{"list"}},
	{policies, []string{"create", "get", "delete"}},
	{jobs, []string{"create", "get", "patch", "delete"}},
}

// Role is the manifest of the rights that the user needs.
func (c *Cluster) Role() string {
	_, namespace := split(c.Name())
	role := fmt.Sprintf("apiVersion: rbac.authorization.k8s.io/v1\nkind: Role\nmetadata:\n  name: cohort\n  namespace: %q\nrules:\n", namespace)
	for _, right := range needed {
		role += fmt.Sprintf("- apiGroups: [%q]\n  resources: [%s]\n  verbs: [%s]\n", right.group, right.plural, strings.Join(right.verbs, ", "))
	}
	return role
}

// Problems lists what keeps every sandbox from starting. It makes nothing.
func (c *Cluster) Problems(ctx context.Context) (problems []error) {
	a, err := c.dial()
	if err = cmp.Or(c.checkKubeconfig(), err); err == nil {
		err = a.checkRights(ctx)
	}
	_, notInstalled := c.installed()
	return slices.DeleteFunc([]error{err, notInstalled}, func(err error) bool { return err == nil })
}

func (a *api) checkRights(ctx context.Context) error {
	var missing []string
	for _, right := range needed {
		var verbs []string
		for _, verb := range right.verbs {
			resource, subresource, _ := strings.Cut(right.plural, "/")
			review := &authorization.SelfSubjectAccessReview{Spec: authorization.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorization.ResourceAttributes{
				Namespace: a.namespace, Verb: verb, Group: right.group, Resource: resource, Subresource: subresource,
			}}}
			request := a.client.Verb(http.MethodPost).AbsPath("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews").SetHeader("Content-Type", runtime.ContentTypeJSON)
			if err := a.do(ctx, request, review, review); err != nil {
				return err
			} else if !review.Status.Allowed {
				verbs = append(verbs, verb)
			}
		}
		if len(verbs) > 0 {
			missing = append(missing, right.plural+": "+strings.Join(verbs, ", "))
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return problem.New("you lack these rights in the namespace %s", a.namespace).Detail("%s", strings.Join(missing, "\n")).
		Hint("Have the Role below applied, and bound to you: kubectl -n %s create rolebinding cohort --role cohort --user YOU", a.namespace)
}

const (
	// tryWait allows for a node's first pull of the image.
	tryWait = 5 * time.Minute
	// tryStuck is how long a trial goes on once the cluster has said that something is in the way.
	tryStuck = 5 * time.Second
)

// Try starts a throw-away pod of a size, with its claim, and has it check its isolation. It boots no guest.
func (c *Cluster) Try(ctx context.Context, traits vm.Descriptor, size vm.Resources) (err error) {
	b, id, spec := backend{c, traits}, vm.NewID(), vm.Spec{Resources: size, ThrowAway: true}
	spec.Sandbox = "doctor-" + string(id[:6])
	defer func(ctx context.Context) { err = errors.Join(err, b.Remove(ctx, id)) }(context.WithoutCancel(ctx))
	caller := vm.ProgressOf(ctx)
	ctx, cancel := context.WithTimeoutCause(ctx, tryWait, fmt.Errorf("no pod has started in %v", tryWait))
	defer cancel()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	report := func(step vm.Step) {
		if step.Obstacle != vm.NoObstacle {
			time.AfterFunc(tryStuck, func() { giveUp(errors.New("its pod does not start")) })
		} else {
			caller(step)
		}
	}
	return b.inNewPod(ctx, id, spec, nil, report, func(*claim, *pod) error { return nil })
}
