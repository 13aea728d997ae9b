package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"cohort/vm"
	"cohort/vm/kube/inpod"
	"cohort/vm/pipe"
)

// kubeletPort is the same on every cluster that we know of, and only the right to read nodes would tell another.
const kubeletPort = "10250"

// A Pod lets an audit look at the network around a machine.
type Pod struct{ m *machine }

// PodOf returns the pod of a machine, if it runs in one.
func PodOf(m vm.Machine) (Pod, bool) {
	inPod, ok := m.(*machine)
	return Pod{inPod}, ok
}

// Node is the address of its node's kubelet.
func (p Pod) Node() string { return net.JoinHostPort(p.m.pod.Status.HostIP, kubeletPort) }

// WithDecoy has the pod listen for as long as use runs. That gets the decoy's address, and the API server's.
func (p Pod) WithDecoy(ctx context.Context, use func(decoy, apiServer string) error) error {
	stdin, hangUp := io.Pipe()
	return pipe.Run(func(stdout io.Writer) error {
		return p.m.backend.current().exec(ctx, p.m.pod.Name, inpod.Command("decoy", "-"), stdin, stdout, io.Discard)
	}, func(stdout io.Reader) error {
		defer hangUp.Close()
		var decoy inpod.Decoy
		if err := json.NewDecoder(io.LimitReader(stdout, 1<<10)).Decode(&decoy); err != nil {
			return fmt.Errorf("cannot start a decoy in a pod: %w", err)
		}
		return use(net.JoinHostPort(p.m.pod.Status.PodIP, strconv.Itoa(decoy.Port)), decoy.APIServer)
	})
}

// Knock returns what an address answers to the pod itself, which only the cluster's NetworkPolicy holds back.
func (p Pod) Knock(ctx context.Context, address string) (string, error) {
	answer := pipe.Head{Keep: 1 << 10}
	err := p.m.backend.current().exec(ctx, p.m.pod.Name, inpod.Command("knock", address), strings.NewReader(""), &answer, io.Discard)
	return answer.String(), err
}
