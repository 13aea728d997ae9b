package kube

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cohort/vm"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

var errDeleted = fmt.Errorf("%w: it was deleted", vm.ErrEvicted)

// The API server gives these refusals one code, and tells them apart only in words.

func lacksRight(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), " cannot ") && strings.Contains(err.Error(), " resource ")
}

// overQuota also holds for a new quota, which the cluster has yet to count.
func overQuota(err error) bool {
	return apierrors.IsForbidden(err) && (strings.Contains(err.Error(), "exceeded quota") || strings.Contains(err.Error(), "status unknown for quota"))
}

func lacksRuntimeClass(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "RuntimeClass") && strings.Contains(err.Error(), "not found")
}

// quotaReason leaves out the name of the object that was refused.
func quotaReason(err error) string {
	_, reason, _ := strings.Cut(err.Error(), "is forbidden: ")
	return cmp.Or(reason, err.Error())
}

// whyEnded is nil for a pod that runs, or is yet to.
func whyEnded(pod *core.Pod) error {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == core.DisruptionTarget && condition.Status == core.ConditionTrue && (pod.DeletionTimestamp != nil || hasFinished(pod)) {
			return fmt.Errorf("%w: %s", vm.ErrEvicted, safetext.Line(cmp.Or(condition.Message, condition.Reason)))
		}
	}
	var last core.ContainerStateTerminated
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == containerName && status.State.Terminated != nil {
			last = *status.State.Terminated
		}
	}
	switch {
	case pod.DeletionTimestamp != nil:
		return errDeleted
	case last.Reason == "OOMKilled":
		return problem.New("its pod ran out of memory").Hint("Raise `memory` under [sandbox] in cohort.toml")
	case pod.Status.Reason == "Evicted", last.Reason == "Unknown", last.Reason == "ContainerStatusUnknown": // The last two follow a node's reboot.
		return fmt.Errorf("%w: %s", vm.ErrEvicted, safetext.Line(cmp.Or(pod.Status.Message, "its node lost it")))
	case hasFinished(pod) || last.Reason != "":
		return fmt.Errorf("its pod has ended: %s", safetext.Line(cmp.Or(pod.Status.Message, last.Message, fmt.Sprintf("%s, with status %d", last.Reason, last.ExitCode))))
	}
	return nil
}

func hasFinished(pod *core.Pod) bool {
	return pod.Status.Phase == core.PodSucceeded || pod.Status.Phase == core.PodFailed
}

func isRunning(pod *core.Pod) bool {
	return whyEnded(pod) == nil && slices.ContainsFunc(pod.Status.ContainerStatuses, func(s core.ContainerStatus) bool {
		return s.Name == containerName && s.State.Running != nil
	})
}

// whyWaits is what a pod's own status says, or "".
func whyWaits(pod *core.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == core.PodScheduled && condition.Status == core.ConditionFalse {
			reason, _, _ := strings.Cut(condition.Message, " no new claims to deallocate") // What follows is the same each time.
			reason, _, _ = strings.Cut(reason, " preemption:")
			return cmp.Or(reason, condition.Reason)
		}
	}
	for _, status := range pod.Status.ContainerStatuses {
		if waiting := status.State.Waiting; waiting != nil && waiting.Message != "" {
			if strings.Contains(waiting.Reason, "ImagePull") {
				return waiting.Reason + ": " + waiting.Message + ". `cohort host install` pushes it again, and pull_secret gives nodes a login"
			}
			return waiting.Reason + ": " + waiting.Message
		}
	}
	return ""
}

// latestEvent is the last word on a pod and on its claim, which have one name. Only events
// tell of a volume that cannot be made or mounted, and of a runtime that is missing.
func (a *api) latestEvent(ctx context.Context, pod *core.Pod) (latest core.Event) {
	var list core.EventList
	_ = a.do(ctx, a.request(http.MethodGet, events).Param("fieldSelector", "involvedObject.name="+pod.Name), nil, &list) // It only adorns a wait.
	for _, event := range list.Items {
		aboutAnEarlierPod := event.InvolvedObject.Kind == "Pod" && event.InvolvedObject.UID != pod.UID
		if !aboutAnEarlierPod && !event.LastTimestamp.Before(&pod.CreationTimestamp) && !event.LastTimestamp.Before(&latest.LastTimestamp) {
			latest = event
		}
	}
	return latest
}

// waiting reports each new reason for a wait, and keeps the latest.
type waiting struct {
	report vm.Progress
	reason string
	warned bool
}

// say shows a step of the cluster's.
func (w *waiting) say(reason string) {
	if reason = safetext.Line(reason); reason != "" && reason != w.reason {
		w.reason = reason
		w.report(vm.Step{Text: waitingFor + reason})
	}
}

// warn is for what may not pass by itself. The first is a warning, which is shown whole, and also where there is no terminal.
func (w *waiting) warn(obstacle vm.Obstacle, reason string) {
	w.reason = safetext.Line(reason)
	if !w.warned {
		w.warned = true
		w.report(vm.Step{Text: waitingFor + w.reason, Warning: true, Routine: true, Obstacle: obstacle})
	}
	w.report(vm.Step{Text: waitingFor + w.reason, Obstacle: obstacle})
}

// obstacleIn reads a reason of the scheduler's.
func obstacleIn(reason string) vm.Obstacle {
	if strings.Contains(reason, " Insufficient ") || strings.Contains(reason, " Too many pods") {
		return vm.NoRoom
	}
	return vm.OtherObstacle
}

const waitingFor = "Waiting for the cluster: "

// explain adds the latest reason to the error that has ended the wait.
func (w *waiting) explain(err error) error {
	if err == nil || w.reason == "" {
		return err
	}
	return fmt.Errorf("%w, while waiting for the cluster: %s", err, w.reason)
}
