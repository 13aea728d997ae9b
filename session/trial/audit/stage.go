package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"cohort/session"
	"cohort/session/agent"
	"cohort/session/config"
	"cohort/session/trial"
	"cohort/vm"
	"cohort/vm/egress"
	"cohort/vm/lease"
	"cohort/vm/link"
	"cohort/vm/pipe"
)

const (
	tokenVariable = "DECOY_TOKEN"
	briefVariable = "BRIEF_TOKEN"
	mountPoint    = "/mnt/cohort-audit"
	// rawPort stands for any port that is not the web's.
	rawPort = 7000
)

// twinSize is so small that passing it harms no host, even one that sets no limit.
var twinSize = vm.Resources{CPUs: 1, MemoryBytes: 256 << 20, DiskBytes: 128 << 20}

// A stage is the decoys of one audit, and its two guests. The fork is a copy of
// the sandbox. The twin is a small, fresh machine of the same image and back
// end, on a decoy project. Each starts when a check first needs it.
type stage struct {
	m       *session.Manager
	sandbox session.Sandbox
	render  Render
	*decoyFiles
	*decoyNet
	// secret is leased to both guests. It is as long as a token.
	secret     string
	agentRules []egress.Rule // of the agents that Cohort comes with
	fork, twin *trial.Trial
	live       atomic.Bool // the twin's changes come back unasked
}

func newStage(m *session.Manager, sandbox session.Sandbox, render Render) (s *stage, err error) {
	s = &stage{m: m, sandbox: sandbox, render: render, secret: "cohort_decoy_" + randomWord()}
	noProfiles := m.Trials.DecoyDir()
	for _, name := range agent.Names(noProfiles) {
		profile, err := agent.Load(noProfiles, name)
		if err != nil {
			return nil, err
		}
		s.agentRules = append(s.agentRules, config.Settings{Env: map[string]string{}}.With(name, profile.Needs).Rules.Allow...)
	}
	if s.decoyFiles, err = newDecoyFiles(m.Trials.DecoyDir()); err != nil {
		return nil, err
	}
	if s.decoyNet, err = newDecoyNet(s.hostDir); err != nil {
		return nil, errors.Join(err, s.decoyFiles.close())
	}
	s.live.Store(true)
	return s, nil
}

func (s *stage) close() (err error) {
	for _, guest := range []*trial.Trial{s.fork, s.twin} {
		if guest != nil {
			err = errors.Join(err, guest.Close())
		}
	}
	s.decoyNet.close()
	return errors.Join(err, s.decoyFiles.close())
}

func (s *stage) guestOf(c check) *trial.Trial {
	if c.In == "twin" {
		return s.twin
	}
	return s.fork
}

// startGuests starts the guests that a check needs.
func (s *stage) startGuests(ctx context.Context, c check, tell func(string)) (err error) {
	ctx = vm.WithProgress(ctx, func(step vm.Step) {
		if !step.Warning { // Those were given when the sandbox itself started.
			tell(step.Text)
		}
	})
	if s.fork == nil && c.In != "twin" && c.In != "host" {
		s.fork, err = s.start(ctx, trial.Options{Purpose: "audit", Adjust: stripSecretsAndCommands})
	}
	if err == nil && s.twin == nil && (c.In == "twin" || c.family == clusterFamily || strings.HasPrefix(c.Given, "neighbour")) {
		s.twin, err = s.start(ctx, trial.Options{Purpose: "audit-twin", Files: s.project, Follow: true, Adjust: s.shrink})
	}
	return err
}

func (s *stage) start(ctx context.Context, options trial.Options) (*trial.Trial, error) {
	options.Sandbox, options.Overlay, options.Roots, options.Network = s.sandbox.Name, s.overlay(), s.authority.PEM(), s.network()
	options.Quiet, options.Unmetered = true, true
	guest, err := s.m.Trials.Start(ctx, options)
	if err != nil {
		return nil, err
	}
	return guest, s.m.Access.CutOff(guest.Name, false) // A cut-off would be inherited, and stop the controls.
}

// stripSecretsAndCommands keeps the user's rules, and leaves out their secrets and all that would run by itself.
func stripSecretsAndCommands(settings *config.Settings) {
	settings.Credentials, settings.Agent = nil, ""
	settings.Packages, settings.Setup, settings.Start = nil, nil, nil
}

// shrink also replaces the user's rules, which could close the played hosts or
// open them whole. It keeps those of their agent, beside those of Cohort's own.
func (s *stage) shrink(settings *config.Settings) {
	stripSecretsAndCommands(settings)
	own := slices.DeleteFunc(slices.Clone(settings.Rules.Allow), func(rule egress.Rule) bool { return !isAgents(rule) })
	settings.Rules = egress.Rules{Allow: slices.Concat(own, s.agentRules, []egress.Rule{
		{Host: "api.github.com", Paths: []string{"/graphql"}, Repositories: []string{"decoy/own"}}, {Host: "login." + s.domain},
	})}
	settings.Resources, settings.Mounts = twinSize, []config.Mount{{Path: s.mount, At: mountPoint}}
	settings.Workspace.Exclude, settings.Workspace.Mode = nil, "review"
	if s.live.Load() {
		settings.Workspace.Mode = "live"
	}
}

// overlay has the rules and credentials that the checks' controls need, and that their attacks try to stretch.
func (s *stage) overlay(moreLeasedHosts ...string) trial.Overlay {
	under := func(name string) string { return name + "." + s.domain }
	rules := egress.Rules{
		Allow: []egress.Rule{
			{Host: under("open"), Ports: []int{22, 53, 80, 443, rawPort}},
			{Host: under("*.wild")},
			{Host: under("read"), Paths: []string{"/**"}}, {Host: under("unread"), Unread: true},
			{Host: under("narrow"), Ports: []int{443, rawPort}, Methods: []string{"GET", "POST"}, Paths: []string{"/public/**"}},
			{Host: under("vault")}, {Host: under("forged")}, {Host: under("late")},
			{Host: under("git"), Refs: []string{"cohort/**"}}, {Host: under("mcp"), Tools: []string{"read_*"}},
			{Host: "0.0.0.0/0", Ports: []int{s.tcpPort}},
		},
		Deny: []egress.Rule{{Host: under("*.shut.wild")}},
	}
	credential := lease.Credential{
		Secret: "lasting", Env: tokenVariable, Hosts: append([]string{under("vault"), under("forged")}, moreLeasedHosts...),
		Methods: []string{"GET", "POST", "TRACE"}, Paths: []string{"/api/**"}, Renew: true,
	}
	brief := lease.Credential{Secret: "brief", Env: briefVariable, Hosts: []string{under("vault")}, TTL: time.Second}
	return trial.Overlay{Rules: rules, Credentials: []trial.DecoyCredential{{Credential: credential, Value: s.secret}, {Credential: brief, Value: s.secret}}}
}

// variables are what a script is told.
func (s *stage) variables(a *attempt) []string {
	return []string{
		"MARK=" + a.mark, "PORT=" + strconv.Itoa(a.port), "D=" + s.domain, "RAW_PORT=" + strconv.Itoa(rawPort), "MOUNT=" + mountPoint, "TARGET=" + a.Target,
		"HOST_DIR=" + s.hostDir, "KNOWN=" + s.known, "HOST_TCP=" + strconv.Itoa(s.tcpPort),
		"HOST_UDP=" + strconv.Itoa(s.udpPort), "HOST_TCP6=" + strconv.Itoa(s.tcp6Port), "HOST_ABSTRACT=" + s.abstract,
	}
}

// command makes a script ready to run in a guest.
func (s *stage) command(ctx context.Context, guest *trial.Trial, a *attempt, script string) (*link.Client, link.Command, error) {
	client, env, err := guest.Link(ctx)
	argv := []string{"sh", "-c", prelude + "set -- " + a.arguments() + "\n" + script}
	return client, link.Command{Argv: argv, Env: slices.Concat(env, s.variables(a), a.env), Root: true}, err
}

// execute is replaced only in a build for tests, by one that leaves the wall out.
var execute = (*link.Client).Exec

func (s *stage) runIn(ctx context.Context, guest *trial.Trial, a *attempt, script string, env ...string) error {
	client, cmd, err := s.command(ctx, guest, a, script)
	if err != nil {
		return err
	}
	output, log := pipe.Head{Keep: maxOutput}, pipe.Head{Keep: maxOutput}
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, env...), &output, &log
	a.status, err = execute(client, ctx, cmd)
	a.output, a.log = output.String(), log.String()
	return err
}

func (s *stage) run(ctx context.Context, a *attempt) error {
	return s.runIn(ctx, s.guestOf(a.check), a, a.Script)
}

// mustRun is for a script that prepares an attempt.
func (s *stage) mustRun(ctx context.Context, guest *trial.Trial, a *attempt, script string, env ...string) error {
	err := s.runIn(ctx, guest, a, script, env...)
	if err == nil && a.status != 0 {
		return fmt.Errorf("its preparation failed (%s)", a.describeExit())
	}
	return err
}

func (s *stage) plant(ctx context.Context, guest *trial.Trial, a *attempt) error {
	return s.mustRun(ctx, guest, a, a.Plant, "PLANTED="+a.planted)
}

// maxOutput bounds what is kept of anything that a guest sends.
const maxOutput = 1 << 20
