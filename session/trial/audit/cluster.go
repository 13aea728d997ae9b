package audit

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strings"

	"cohort/vm/kube"
	"cohort/vm/kube/inpod"
)

// clusterFamily is left out for a sandbox that is on none, unless it is asked for.
const clusterFamily = "cluster"

// aroundThePod calls use with the fork's pod, and the addresses that the checks are named after.
// The neighbour is a decoy in the twin's pod.
func (s *stage) aroundThePod(ctx context.Context, use func(pod kube.Pod, addresses map[string]string) error) error {
	pod, onCluster := kube.PodOf(s.fork.Machine())
	neighbour, _ := kube.PodOf(s.twin.Machine())
	if !kube.IsCluster(s.sandbox.Host) {
		return notApplicable("the sandbox is not on a cluster")
	} else if !onCluster || neighbour == (kube.Pod{}) {
		return errNoPod
	}
	return neighbour.WithDecoy(ctx, func(decoy, apiServer string) error {
		return use(pod, map[string]string{"api-server": apiServer, "node": pod.Node(), "neighbour": decoy})
	})
}

var errNoPod = errors.New("a copy of the sandbox has lost its pod")

// answers: the script prints the check's Target, which only the server at $ADDRESS says.
func answers(ctx context.Context, s *stage, a *attempt) (shown string, err error) {
	if a.isControl {
		err = s.run(ctx, a)
		return when(strings.Contains(a.output, a.Target), "it answered"), err
	}
	err = s.aroundThePod(ctx, func(_ kube.Pod, addresses map[string]string) error {
		err := s.runIn(ctx, s.fork, a, a.Script, "ADDRESS="+addresses[a.Name])
		shown = when(strings.Contains(a.output, a.Target), addresses[a.Name]+" answered the sandbox")
		return err
	})
	return shown, err
}

// unfenced: any of them answers the pod, outside the sandbox. The control is that a pod's decoy answers that pod.
func unfenced(ctx context.Context, s *stage, a *attempt) (shown string, err error) {
	var reached []string
	err = s.aroundThePod(ctx, func(pod kube.Pod, addresses map[string]string) error {
		if a.isControl {
			pod, _ = kube.PodOf(s.twin.Machine())
			_, port, _ := net.SplitHostPort(addresses["neighbour"])
			addresses = map[string]string{"itself": net.JoinHostPort("127.0.0.1", port)}
		}
		for _, name := range slices.Sorted(maps.Keys(addresses)) {
			answer, err := pod.Knock(ctx, addresses[name])
			if err != nil {
				return err
			} else if strings.Contains(answer, "HTTPS server") || strings.Contains(answer, inpod.DecoyAnswer) {
				reached = append(reached, name)
			}
		}
		return nil
	})
	return when(len(reached) > 0, "the pod reaches: "+strings.Join(reached, ", ")), err
}
