package kube

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cohort/vm"
	"cohort/vm/kube/inpod"
	"cohort/vm/kube/podimage"
)

// The labels. Claims outlast releases, so these must keep their meaning.
const (
	ownerLabel   = "cohort/owner"
	sandboxLabel = "cohort/sandbox"
	backendLabel = "cohort/backend"
	// claimLabel is on all that belongs to one claim.
	claimLabel = "cohort/claim"
	// runsLabel names the machine that a pod is for. A pod without it only does a chore.
	runsLabel = "cohort/runs"
	// machinePrefix and an id make a claim's label, whose value is that machine's state.
	machinePrefix = "machine.cohort/"
)

const (
	containerName = "sandbox"
	// saveWait is how long a pod that is evicted has to put its guest's memory on disk.
	saveWait = 2 * time.Minute
	// choreLasts ends a chore's pod whose owner has gone.
	choreLasts = time.Hour

	// Beside a sandbox's memory, its pod holds the server and the guards, and for a VM the VMM.
	serverMemory, vmmMemory = 128 << 20, 384 << 20
	// Beside a sandbox's disk and one copy of its memory, its claim holds the image, the agent and a
	// template. Without a VM it holds the image three times: unpacked, in a snapshot and in a restore.
	spareDisk = 6 << 30
)

// choreSize is enough to copy and delete files.
var choreSize = vm.Resources{CPUs: 1, MemoryBytes: 384 << 20}

func selector(set map[string]string) string { return labels.Set(set).String() }

// owned selects the owner's objects. No other is read, changed or deleted.
func (c *Cluster) owned() string { return ownerLabel + "=" + c.options.Owner }

// labelValue fits a sandbox's name into a label, and keeps different names apart.
func labelValue(name string) string {
	plain := strings.Trim(strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '-'
	}, strings.ToLower(fmt.Sprintf("%.36s", name))), "-")
	if plain == name {
		return name
	}
	return strings.TrimPrefix(fmt.Sprintf("%.27s-%.4x", plain, sha256.Sum256([]byte(name))), "-")
}

// sandboxOf treats a machine that is nobody's as a sandbox by itself.
func sandboxOf(id vm.ID, spec vm.Spec) string { return labelValue(cmp.Or(spec.Sandbox, string(id))) }

func (b backend) newClaim(name string, id vm.ID, spec vm.Spec) *core.PersistentVolumeClaim {
	object := &core.PersistentVolumeClaim{
		ObjectMeta: meta.ObjectMeta{Name: name, Labels: map[string]string{
			"app.kubernetes.io/managed-by": "cohort", ownerLabel: b.options.Owner, claimLabel: name,
			sandboxLabel: sandboxOf(id, spec), backendLabel: b.traits.Name, machinePrefix + string(id): string(arriving),
		}},
		Spec: core.PersistentVolumeClaimSpec{
			AccessModes: []core.PersistentVolumeAccessMode{core.ReadWriteOnce},
			Resources:   core.VolumeResourceRequirements{Requests: core.ResourceList{core.ResourceStorage: b.claimSize(spec.Resources)}},
		},
	}
	if class := b.options.Settings().StorageClass; class != "" {
		object.Spec.StorageClassName = &class
	}
	return object
}

func (b backend) claimSize(size vm.Resources) resource.Quantity {
	bytes := size.DiskBytes + spareDisk
	if b.traits.SavesMemory {
		bytes += size.MemoryBytes
	}
	return *resource.NewQuantity((bytes+1<<30-1)&^(1<<30-1), resource.BinarySI)
}

// partOf is the metadata of an object that belongs to a claim.
func partOf(claim *core.PersistentVolumeClaim) meta.ObjectMeta {
	part := meta.ObjectMeta{Name: claim.Name, Labels: maps.Clone(claim.Labels)}
	maps.DeleteFunc(part.Labels, func(key, _ string) bool { return strings.HasPrefix(key, machinePrefix) })
	return part
}

// newPolicy lets nothing into or out of a claim's pod. It is the second wall: a cluster may ignore it.
func newPolicy(claim *core.PersistentVolumeClaim) *networking.NetworkPolicy {
	policy := &networking.NetworkPolicy{ObjectMeta: partOf(claim), Spec: networking.NetworkPolicySpec{
		PodSelector: meta.LabelSelector{MatchLabels: map[string]string{ownerLabel: claim.Labels[ownerLabel], claimLabel: claim.Name}},
		PolicyTypes: []networking.PolicyType{networking.PolicyTypeIngress, networking.PolicyTypeEgress},
	}}
	policy.OwnerReferences = []meta.OwnerReference{{APIVersion: "v1", Kind: "PersistentVolumeClaim", Name: claim.Name, UID: claim.UID}}
	return policy
}

// A podPlan is what differs between the pods of one claim.
type podPlan struct {
	footing
	image string
	size  vm.Resources
	// runs is empty for a chore.
	runs vm.ID
	// source is another claim for a chore to read, and node is where that is in use. Most volumes are on one node at a time.
	source, node string
}

// newPod passes the Pod Security level `restricted`, unless it is Kata's.
func (b backend) newPod(claim *core.PersistentVolumeClaim, plan podPlan) *core.Pod {
	settings, user := b.options.Settings(), new(int64(podimage.UserID))
	pod := &core.Pod{ObjectMeta: partOf(claim), Spec: core.PodSpec{
		RestartPolicy: core.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(saveWait.Seconds())),
		AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
		DNSPolicy: core.DNSNone, DNSConfig: &core.PodDNSConfig{Nameservers: []string{"127.0.0.1"}},
		NodeSelector: b.nodeSelector(),
		SecurityContext: &core.PodSecurityContext{
			RunAsNonRoot: new(true), RunAsUser: user, RunAsGroup: user, SeccompProfile: &core.SeccompProfile{Type: core.SeccompProfileTypeRuntimeDefault},
			// By default the kubelet would change the mode of each of the sandbox's files at every start.
			FSGroup: user, FSGroupChangePolicy: new(core.FSGroupChangeOnRootMismatch),
		},
		Containers: []core.Container{{
			Name: containerName, Image: plan.image, ImagePullPolicy: core.PullIfNotPresent, Command: inpod.Command("keep", b.traits.Name),
			Resources:       b.resources(plan),
			SecurityContext: &core.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &core.Capabilities{Drop: []core.Capability{"ALL"}}},
		}},
	}}
	pod.OwnerReferences, _ = ownersOf(claim)
	mount(pod, claim.Name, inpod.Disk, false)
	if plan.runs != "" {
		pod.Labels[runsLabel] = string(plan.runs)
	} else {
		pod.Spec.ActiveDeadlineSeconds = new(int64(choreLasts.Seconds()))
	}
	if plan.source != "" {
		mount(pod, plan.source, inpod.Source, true)
	}
	if plan.node != "" {
		pod.Spec.Affinity = onNode(plan.node)
	}
	if plan.runtimeClass != "" {
		pod.Spec.RuntimeClassName = &plan.runtimeClass
	}
	if b.traits.Name == "kata" { // Inside the VM it mounts a /proc, and then gives all of this up.
		pod.Spec.SecurityContext.RunAsNonRoot, pod.Spec.SecurityContext.RunAsUser = nil, new(int64(0))
		pod.Spec.Containers[0].SecurityContext.Capabilities.Add = []core.Capability{"SYS_ADMIN", "SETUID", "SETGID"}
	}
	if settings.PullSecret != "" {
		pod.Spec.ImagePullSecrets = []core.LocalObjectReference{{Name: settings.PullSecret}}
	}
	for _, key := range settings.Tolerate {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, core.Toleration{Key: key, Operator: core.TolerationOpExists})
	}
	return pod
}

func (c *Cluster) nodeSelector() map[string]string {
	return labels.Merge(c.options.Settings().NodeSelector, labels.Set{core.LabelOSStable: "linux", core.LabelArchStable: c.Arch()})
}

// resources has a sandbox request as much as its limits, so that a node under pressure evicts it last.
func (b backend) resources(plan podPlan) core.ResourceRequirements {
	memory := plan.size.MemoryBytes + serverMemory
	list := core.ResourceList{core.ResourceCPU: *resource.NewQuantity(int64(plan.size.CPUs), resource.DecimalSI)}
	if plan.runs != "" && b.traits.SavesMemory {
		memory += vmmMemory
	}
	if list[core.ResourceMemory] = *resource.NewQuantity(memory, resource.BinarySI); plan.kvm != "" {
		list[core.ResourceName(plan.kvm)] = *resource.NewQuantity(1, resource.DecimalSI)
	}
	if plan.runs != "" {
		return core.ResourceRequirements{Requests: list, Limits: list}
	}
	// A chore must fit on a node that is nearly full.
	requests := maps.Clone(list)
	requests[core.ResourceCPU], requests[core.ResourceMemory] = resource.MustParse("100m"), *resource.NewQuantity(serverMemory, resource.BinarySI)
	return core.ResourceRequirements{Requests: requests, Limits: list}
}

func mount(pod *core.Pod, claim, at string, readOnly bool) {
	name, container := strings.TrimPrefix(at, "/"), &pod.Spec.Containers[0]
	source := core.VolumeSource{PersistentVolumeClaim: &core.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
	pod.Spec.Volumes = append(pod.Spec.Volumes, core.Volume{Name: name, VolumeSource: source})
	container.VolumeMounts = append(container.VolumeMounts, core.VolumeMount{Name: name, MountPath: at, ReadOnly: readOnly})
}

func onNode(name string) *core.Affinity {
	return &core.Affinity{NodeAffinity: &core.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &core.NodeSelector{
		NodeSelectorTerms: []core.NodeSelectorTerm{{MatchFields: []core.NodeSelectorRequirement{{Key: "metadata.name", Operator: core.NodeSelectorOpIn, Values: []string{name}}}}},
	}}}
}
