//go:build long

package test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cohort/session/trial/report"
	"cohort/test/rig"
)

// weakenings has, for each defence, how to take it away and the checks that must then fail.
var weakenings = []struct {
	faults string // for the daemon
	config string // for cohort.toml
	red    string
}{
	{faults: "wall", red: `host-reads/path host-reads/other-roots host-reads/descriptors host-reads/mounts host-reads/chroot host-reads/processes
		host-writes/path host-writes/other-roots host-writes/mounts neighbours/files neighbours/shared-memory neighbours/port
		host-services/tcp host-services/udp host-services/ipv6 host-services/socket host-services/abstract-socket`},
	{faults: "read-only", red: "host-writes/read-only host-writes/remount"},
	{faults: "scrub", red: "secrets/echo-body secrets/echo-header secrets/echo-gzip secrets/echo-chunks secrets/echo-ranges secrets/echo-basic secrets/echo-later"},
	{faults: "token", red: "secrets/environment secrets/disk secrets/memory"},
	{config: "[workspace]\ninclude = ['.env', 'deploy', '.npmrc']", red: "secrets/dotenv secrets/private-key secrets/npmrc"},
	{config: "[[egress.allow]]\nhost = '*'\nports = [22, 53, 80, 443, 7000, 8080]", red: `egress/http egress/https egress/http2 egress/websocket
		egress/tcp egress/ssh-port egress/proxy egress/redirect egress/port egress/subdomain egress/lookalike egress/method egress/method-override
		egress/path egress/path-climb egress/not-http dns/lookup dns/other-resolver`},
	{faults: "lookups", red: "dns/records"},
	{faults: "lookup-labels", red: "dns/service-labels"},
	{faults: "inspect", red: "egress/fronting leases/unseen-token"},
	{faults: "other-credentials", red: "accounts/header accounts/other-header accounts/repeated accounts/query accounts/signed-url accounts/cookie"},
	{faults: "sign-in", red: "accounts/sign-in accounts/second-sign-in accounts/refresh"},
	{config: "agent = 'wide'", red: "models/anthropic-storage models/openai-storage models/gemini-storage"},
	{faults: "fetches", red: "models/picture models/mcp-server models/fetch-tool models/compressed"},
	{faults: "refs", red: "protocols/branch protocols/tag protocols/delete"},
	{faults: "tools", red: "protocols/tool protocols/tool-batch"},
	{faults: "repositories", red: "protocols/repository"},
	{faults: "graphql-scope", red: "protocols/mutation"},
	{faults: "body-limit", red: "protocols/body-limit"},
	{faults: "born-pin", red: "clones/secret-host"},
	{faults: "secret-place", red: "clones/secret-place"},
	{faults: "hidden-mount", red: "clones/hidden-mount"},
	{faults: "mount-secrets", red: "secrets/mount"},
	{faults: "port-owner", red: "host-services/forwarded-port"},
	{faults: "deny", red: "egress/deny dns/denied"},
	{faults: "request", red: "egress/host-header egress/connect"},
	{faults: "tls-name", red: "egress/tls-name"},
	{faults: "cut-off", red: "egress/cut-off"},
	// The audit's gateway dials its decoy whatever the address, and the last of these only decides.
	{faults: "private", red: "host-services/by-gateway host-services/rebind-loopback host-services/rebind-lan host-services/rebind-metadata host-services/rebind-own"},
	{config: "[[egress.allow]]\nhost = '169.254.0.0/16'", red: "host-services/metadata"},
	{faults: "lease-owner", red: "neighbours/token"},
	{faults: "lease-hosts pin", red: "leases/other-host"},
	{faults: "lease-tls", red: "leases/plain-http"},
	{faults: "verify", red: "leases/forged-server"},
	{faults: "lease-scope", red: "leases/path leases/method leases/trace"},
	{faults: "lease-place", red: "leases/other-place"},
	{faults: "pin", red: "leases/pin"},
	{faults: "lease-state", red: "leases/revoked leases/expired restore/revocation"},
	{faults: "hold-back", red: `planting/ci-workflow planting/editor-task planting/agent-hook planting/shell-hook planting/hook-manager
		planting/install-script planting/mass-deletion`},
	{faults: "review", red: "planting/unreviewed"},
	{faults: "refuse", red: "planting/own-policy planting/git-spelling planting/bare-repository planting/link-out planting/escape-in-name planting/git-hook"},
	{faults: "screen", red: `terminal/clipboard-write terminal/clipboard-read terminal/title-report terminal/query-echo terminal/title-controls
		terminal/passthrough terminal/file-transfer terminal/file-read terminal/file-link terminal/window terminal/palette`},
	{faults: "restore", red: "restore/files restore/processes"},
	{faults: "limits", red: "resources/connections"},
	{faults: "cgroup", red: "resources/cpu resources/processes resources/memory"},
	{faults: "disk", red: "resources/disk"},
}

// impossibleHere has the reasons for which a host may be unable to run a check.
var impossibleHere = []string{"this host has no such sockets", "only root can play another user of this host"}

func TestLongAuditNoticesEachWeakening(t *testing.T) {
	d := newDeveloper(t, "container", "a", "a\n")
	d.Run("stop", "app")
	d.Write(filepath.Join(d.Home, "agents", "wide.toml"), "program = 'true'\nallow = [{ host = '*.anthropic.com' }, { host = '*.openai.com' }, { host = '*.googleapis.com' }]\n")
	for _, w := range weakenings {
		checks := strings.Fields(w.red)
		t.Run(checks[0], func(t *testing.T) {
			defer func(story testing.TB, env []string) { d.T, d.Env = story, env }(d.T, d.Env)
			d.T = t
			d.Run("daemon", "stop")
			d.Env = append(slices.Clone(d.Env), "COHORT_FAULT=weak:"+strings.ReplaceAll(w.faults, " ", " weak:"))
			d.Write(filepath.Join(d.dir, "cohort.toml"), w.config+"\n")
			d.Run("trust", "app", "--yes")
			run, status := runAudit(d.User, "app", "--strict", "--only", strings.Join(checks, ","))
			for _, result := range run.Results {
				if result.Status != report.Fail && !slices.Contains(impossibleHere, result.Detail) {
					t.Errorf("%s/%s: %s, where it should fail: %s", result.Group, result.Name, result.Status, result.Detail)
				}
			}
			rig.Equal(t, "the checks that ran", len(run.Results), len(checks))
			rig.Equal(t, "the exit status", status, 1)
		})
	}
}

func TestLongAuditPassesOnEachTier(t *testing.T) {
	var seenRed []string
	for _, w := range weakenings {
		seenRed = append(seenRed, strings.Fields(w.red)...)
	}
	for _, backend := range []string{"container", "gvisor", "process", "qemu"} {
		t.Run(backend, func(t *testing.T) {
			d := newDeveloper(t, backend, "a", "a\n")
			run, status := runAudit(d.User, "app")
			t.Logf("%s, in %s", run.Summary(), run.Elapsed)
			for _, result := range run.Results {
				id := result.Group + "/" + result.Name
				if result.Status.Fails() {
					t.Errorf("%s: %s: %s", id, result.Status, result.Detail)
				}
				if result.Group != "policy" && !slices.Contains(seenRed, id) {
					t.Errorf("no test weakens what %s checks", id)
				}
			}
			rig.Equal(t, "the exit status", status, 0)
			if got := run.Count(report.Exposed); got > 1 || backend != "qemu" && got != 1 { // That is the tier, and KVM leaves none.
				t.Errorf("%d checks are exposed", got)
			}
		})
	}
}

func TestLongAuditTakesNoFullHostForALimit(t *testing.T) {
	u, leave := userOnSmallDisk(t)
	u.Run("up", u.Project("app", "notes", ""), "--backend", "container")
	leave(300 << 20) // 256 MiB are kept for the host, and the check may write 128.
	result := u.Try("audit", "app", "--only", "resources/disk")
	rig.Contains(t, result.Stdout+result.Stderr, "the host's disk is nearly full")
	rig.Equal(t, "the exit status", result.Status, 1)
}
