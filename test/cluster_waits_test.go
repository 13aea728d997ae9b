//go:build cluster && linux

package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cohort/test/kube"
	"cohort/test/rig"
)

func (u *clusterUser) fails(want []string, args ...string) {
	u.T.Helper()
	result := u.Try(args...)
	rig.Contains(u.T, result.Stdout+result.Stderr, want...)
	rig.Equal(u.T, "the exit status", result.Status, 1)
}

// waits expects both `doctor` and a new sandbox to give the cluster's reason, and to leave nothing.
func (u *clusterUser) waits(project string, reason ...string) {
	u.T.Helper()
	u.fails(reason, "doctor", "--host", "kube:test")
	up := u.start("run", project, "--", "true")
	up.says(append(reason, "Waiting for the cluster")...)
	up.kill()
	u.awaitEmpty()
}

func TestClusterSaysWhatIsInTheWay(t *testing.T) {
	u := newClusterUser(t, kube.Options{Quota: map[string]string{"pods": "0"}})
	app := u.Project("app", "README.md", "")
	setPods := func(n string) { u.ns.Kubectl("patch", "quota", "quota", "-p", `{"spec":{"hard":{"pods":"`+n+`"}}}`) }
	u.Steps(
		rig.Step{Name: "a wrong name, and no image", Run: func(*testing.T) {
			u.fails([]string{`no context "prod"`, "It has test"}, "up", app, "--host", "kube:prod")
			u.fails([]string{"cohort host install " + u.host + " --registry"}, "up", app, "--host", "kube:test")
			u.install("auto", "")
		}},
		rig.Step{Name: "less isolation than was asked for", Run: func(*testing.T) {
			u.fails([]string{"shares its node's kernel"}, "up", app, "--backend", "container")
			u.configure("auto", "min_tier = 4\n")
			u.fails([]string{"below min_tier = 4"}, "up", app)
		}},
		rig.Step{Name: "a full quota", Run: func(*testing.T) {
			u.configure("qemu", "")
			u.waits(app, "exceeded quota")
			run := u.start("run", app, "--backend", "gvisor", "--", "echo", "it has run")
			run.says("exceeded quota")
			setPods("5")
			run.succeeds()
			run.says("it has run")
		}},
		rig.Step{Name: "no node", Run: func(*testing.T) {
			u.configure("qemu", "[kube.test]\nnode_selector = { pool = \"none\" }\n")
			u.waits(app, "didn't match Pod's node affinity/selector")
			u.configure("qemu", "[kube.test]\nkvm = \"example.com/kvm\"\n")
			u.waits(app, "Insufficient example.com/kvm")
		}},
		rig.Step{Name: "no storage", Run: func(*testing.T) {
			u.configure("qemu", "[kube.test]\nstorage_class = \"none\"\n")
			u.waits(app, "unbound immediate PersistentVolumeClaims")
		}},
		rig.Step{Name: "a RuntimeClass that is not what it says", Run: func(*testing.T) {
			u.configure("gvisor", "[kube.test]\ngvisor = \""+kube.Liar+"\"\nkata = \""+kube.Liar+"\"\n")
			u.fails([]string{"does not run on gVisor"}, "run", app, "--", "true")
			u.fails([]string{"PodSecurity"}, "run", app, "--backend", "kata", "--", "true")
			u.ns.Kubectl("label", "--overwrite", "namespace", u.ns.Name, "pod-security.kubernetes.io/enforce=privileged")
			u.fails([]string{"does not run on Kata"}, "run", app, "--backend", "kata", "--", "true")
			u.awaitEmpty()
		}},
		rig.Step{Name: "an image that cannot be pulled", Run: func(t *testing.T) {
			u.configure("qemu", "")
			records, _ := filepath.Glob(filepath.Join(u.Home, "machines", "kube", "*", "images.json"))
			record, err := os.ReadFile(records[0])
			rig.Must(t, err)
			u.Write(records[0], strings.ReplaceAll(string(record), "/tests/cohort", "/tests/emptied"))
			u.Run("daemon", "stop")
			u.waits(app, "/tests/emptied", "not found")
			u.Write(records[0], string(record))
		}},
		rig.Step{Name: "a missing right", Run: func(t *testing.T) {
			u.Run("daemon", "stop")
			_, role, _ := strings.Cut(u.Run("doctor", "--host", "kube:test"), "outside the namespace:\n\n")
			u.ns.Grant(strings.Replace(role, "[networkpolicies]\n  verbs: [create, ", "[networkpolicies]\n  verbs: [", 1))
			u.fails([]string{"networkpolicies: create", "kind: Role"}, "doctor", "--host", "kube:test")
			u.fails([]string{`cannot create resource "networkpolicies"`, "cohort doctor --host"}, "run", app, "--", "true")
			u.awaitEmpty()
		}},
	)
}
