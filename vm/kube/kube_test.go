package kube

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"cohort/vm"
	"cohort/vm/problem"
)

// The tests with a real cluster are in the package test.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const eks = "arn:aws:eks:eu-west-1:1:cluster/main"

func writeKubeconfig(t *testing.T, server string) string {
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, []byte(`{clusters: [{name: c, cluster: {server: "`+server+`"}}], contexts: [
		{name: plain, context: {cluster: c}}, {name: prod, context: {cluster: c, namespace: agents}}, {name: "`+eks+`", context: {cluster: c}}]}`), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFullName(t *testing.T) {
	kubeconfig := writeKubeconfig(t, "https://cluster.test")
	for written, want := range map[string]string{
		"plain": "kube:plain/default", "prod": "kube:prod/agents", "prod/other": "kube:prod/other",
		eks: "kube:" + eks + "/default", eks + "/agents": "kube:" + eks + "/agents",
		"gone/agents": "kube:gone/agents", // The kubeconfig of the last install may have it.
		"prd":         "It has " + eks + ", plain, prod",
		"prod/Agents": "not a namespace's name",
		"":            "not a cluster's name", "prod/": "not a cluster's name", "/agents": "not a cluster's name", "prod\x1b[2J": "not a cluster's name",
	} {
		got, err := FullName(Prefix+written, kubeconfig)
		if got != want && (err == nil || !strings.Contains(problem.Text(err), want)) {
			t.Errorf("%q is %q (%v), want %q", written, got, err, want)
		}
		if again, err := FullName(got, kubeconfig); got != "" && again != got {
			t.Errorf("%q is then %q (%v)", got, again, err)
		}
	}
}

func TestAContextThatIsMissingIsOutOfReach(t *testing.T) {
	kubeconfig := writeKubeconfig(t, "https://cluster.test")
	c := NewCluster(t.Context(), Options{Name: "kube:gone/agents", Dir: t.TempDir(), Kubeconfig: func() string { return kubeconfig }, Changed: func() {}})
	defer c.Close()
	// Were it an empty cluster, its sandboxes would be taken for stopped, and their removal for done.
	driver := c.Backend(vm.Descriptor{Name: "qemu"})
	_, adoptErr := driver.Adopt(t.Context(), "id")
	for _, err := range []error{adoptErr, driver.Remove(t.Context(), "id"), c.Trouble()} {
		if !errors.Is(err, vm.ErrUnreachable) || !strings.Contains(err.Error(), `no context "gone"`) {
			t.Errorf("got %v", err)
		}
	}
}

func TestSandboxesGetValidNamesOfTheirOwn(t *testing.T) {
	random, seen := rand.New(rand.NewPCG(1, 2)), map[string]string{}
	for range 5000 {
		name := make([]byte, 1+random.IntN(1<<random.IntN(7)))
		for i := range name {
			name[i] = "aA0-_."[random.IntN(6)]
		}
		value := labelValue(string(name))
		if other, taken := seen[value]; taken && other != string(name) {
			t.Errorf("%q and %q are both %q", name, other, value)
		}
		seen[value] = string(name)
		if problems := append(validation.IsValidLabelValue(value), validation.IsDNS1123Label("cohort-"+value+"-12345678")...); len(problems) > 0 {
			t.Errorf("%q is %q: %v", name, value, problems)
		}
	}
}

// A cluster with one node cannot be made to do most of these.
func TestOnlyAPodThatTheClusterTookComesBack(t *testing.T) {
	ended := func(reason string) core.PodStatus {
		state := core.ContainerState{Terminated: &core.ContainerStateTerminated{Reason: reason, ExitCode: 137}}
		return core.PodStatus{Phase: core.PodFailed, ContainerStatuses: []core.ContainerStatus{{Name: containerName, State: state}}}
	}
	preempted := core.PodStatus{Conditions: []core.PodCondition{{Type: core.DisruptionTarget, Status: core.ConditionTrue, Message: "preempting\x1b[2J"}}}
	for want, c := range map[string]struct {
		pod       core.Pod
		comesBack bool
	}{
		"preempting":            {core.Pod{ObjectMeta: meta.ObjectMeta{DeletionTimestamp: new(meta.Now())}, Status: preempted}, true},
		"low on memory":         {core.Pod{Status: core.PodStatus{Phase: core.PodFailed, Reason: "Evicted", Message: "low on memory"}}, true},
		"its node lost it":      {core.Pod{Status: ended("Unknown")}, true},
		"ran out of memory":     {core.Pod{Status: ended("OOMKilled")}, false},
		"Error, with status 13": {core.Pod{Status: ended("Error")}, false},
	} {
		err := whyEnded(&c.pod)
		if text := problem.Text(err); !strings.Contains(text, want) || strings.Contains(text, "\x1b") || errors.Is(err, vm.ErrEvicted) != c.comesBack {
			t.Errorf("got %q, want %q", text, want)
		}
	}
	if err := whyEnded(&core.Pod{Status: preempted}); err != nil {
		t.Errorf("an eviction that may yet be called off has ended it: %v", err)
	}
}

func TestAContextOfTheSameNameIsNotTakenForTheCluster(t *testing.T) {
	kubeconfig := writeKubeconfig(t, "https://first.test")
	c := NewCluster(t.Context(), Options{Name: "kube:prod/agents", Dir: t.TempDir(), Kubeconfig: func() string { return kubeconfig }})
	defer c.Close()
	if err := c.bind(); err != nil {
		t.Fatal(err)
	}
	first := kubeconfig
	kubeconfig = writeKubeconfig(t, "https://second.test")
	if a, err := c.dial(); err != nil || a.config.Host != "https://first.test" {
		t.Errorf("its sandboxes are looked for at %+v (%v)", a, err)
	}
	if _, err := c.Check(t.Context()); !errors.Is(err, errOtherCluster) {
		t.Errorf("a new sandbox gets %v", err)
	}
	if err := os.Remove(first); err != nil {
		t.Fatal(err)
	}
	if _, err := c.dial(); !errors.Is(err, errOtherCluster) {
		t.Errorf("without the first kubeconfig: %v", err)
	}
}

func TestOnlyCohortsOwnJobIsATimer(t *testing.T) {
	own, strangers := meta.OwnerReference{Kind: "Job", Name: "claim"}, []meta.OwnerReference{{Kind: "Job", Name: "theirs"}, {Kind: "Team", Name: "claim"}}
	timer, others := ownersOf(&meta.ObjectMeta{Name: "claim", OwnerReferences: append(slices.Clone(strangers), own)})
	if !slices.Equal(timer, []meta.OwnerReference{own}) || !slices.Equal(others, strangers) {
		t.Errorf("the timer is %v, and the others are %v", timer, others)
	}
}
