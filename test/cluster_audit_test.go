//go:build cluster && linux

package test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"cohort/session/trial/report"
	"cohort/test/kube"
	"cohort/test/rig"
)

func TestClusterAudit(t *testing.T) {
	for _, backend := range isolations {
		t.Run(backend, func(t *testing.T) { auditOnCluster(t, backend) })
	}
}

func auditOnCluster(t *testing.T, backend string) {
	u := newClusterUser(t, kube.Options{})
	u.install(backend, "")
	u.Run("up", u.Project("app", "README.md", ""))
	// On gVisor it takes longer than the rig allows one command. Each of its checks has a limit of its own.
	audit := exec.CommandContext(t.Context(), filepath.Join(rig.Bin(t), "cohort"), "audit", "app", "--json")
	audit.Env = u.Env
	output, failure := audit.Output()
	var run report.Report
	rig.Must(t, json.Unmarshal(output, &run))
	var cluster []string
	for _, result := range run.Results {
		if result.Status.Fails() {
			t.Errorf("%s/%s: %s: %s", result.Group, result.Name, result.Status, result.Detail)
		} else if result.Group == "cluster" {
			cluster = append(cluster, fmt.Sprint(result.Name, " ", result.Status, " ", strings.SplitN(result.Detail, "\n", 2)[0]))
		}
	}
	t.Log(run.Summary(), "in", run.Elapsed)
	rig.Must(t, failure)
	// This cluster ignores policies, so the pod of a VM gets the very answers that its guest must not.
	secondWall := map[string]string{"qemu": fmt.Sprint(report.Warn, " the pod reaches: api-server, neighbour, node"), "gvisor": "pass "}[backend]
	rig.Equal(t, "the cluster's checks", cluster, []string{"api-server pass ", "node pass ", "neighbour pass ", "second-wall " + secondWall})
	u.Run("rm", "app", "--yes")
	u.awaitEmpty()
}
