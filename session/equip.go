package session

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"cohort/session/agent"
	"cohort/vm"
	"cohort/vm/lease"
	"cohort/vm/link"
	"cohort/vm/pipe"
	"cohort/vm/problem"
)

// chooseAgent makes an agent the sandbox's own, whatever its files say.
func (op *operation) chooseAgent(name string) error {
	record := op.sb.record
	if name == "" || name == record.Agent {
		return nil
	}
	record.Agent = name
	if err := op.commit(record); err != nil {
		return err
	}
	op.regrant([]*sandbox{op.sb})
	return nil
}

// agentVolumes returns the agent's package, if it has been fetched.
func (op *operation) agentVolumes() []vm.Volume {
	op.mu.Lock()
	p := op.sb.agent
	op.mu.Unlock()
	if p == nil || p.Package == "" {
		return nil
	}
	if pin, err := op.pinOf(p); err == nil && op.agentCache().Has(pin) {
		return []vm.Volume{{Dir: op.agentCache().Dir(pin), At: p.VolumePath()}}
	}
	return nil
}

// prefetchAgent comes before a boot, so that the agent can be one of its volumes.
// The sandbox starts even if it fails: equip then tries again, and reports.
func (op *operation) prefetchAgent(ctx context.Context) {
	op.mu.Lock()
	p := op.sb.agent
	op.mu.Unlock()
	if p != nil {
		_, _ = op.fetchAgent(ctx, p, "", op.report)
	}
}

// equip makes a connected sandbox ready to run its agent.
func (op *operation) equip(ctx context.Context) error {
	sb, conn := op.sb, op.sb.conn
	name := op.settings(sb).Agent
	p, err := op.loadAgent(name, sb.record)
	if p.Is(conn.agent) {
		return nil
	}
	if p != nil {
		if err = op.install(ctx, p); err == nil {
			err = op.deliverSignIn(ctx, p)
		}
	}
	if err != nil {
		p, err = nil, fmt.Errorf("setting up %s %w: %w", name, errSetUp, err)
	}
	op.edit(func() { conn.agent, conn.noAgent = p, err })
	op.checkSignIn(sb, conn)
	if p != nil && op.lacksKey(p) {
		// A notice would outlast the cause. The deck asks for the key instead.
		text := fmt.Sprintf("%s has no key yet\nGive it one, on the host: cohort secret set %s", p.Title, p.Key().Secret)
		if p.CanSignIn() {
			text += "\nOr use a subscription: cohort agent sign-in " + sb.name
		}
		op.listener(vm.Step{Text: text, Warning: true})
	}
	return err
}

func (op *operation) lacksKey(p *agent.Profile) bool {
	return slices.ContainsFunc(op.leases.List(), func(l lease.Lease) bool {
		return l.Sandbox == op.sb.name && l.Secret == p.Key().Secret && l.State == lease.Missing
	})
}

func (op *operation) install(ctx context.Context, p *agent.Profile) error {
	release, err := op.fetchAgent(ctx, p, "", op.report)
	if err != nil {
		return err
	}
	op.mu.Lock()
	token := cmp.Or(op.sb.tokens[p.Key().Env], op.sb.settings.Env[p.Key().Env])
	op.mu.Unlock()
	var output pipe.Tail
	install := func() (int, error) {
		ctx, cancel := whileRunning(ctx, op.sb.machine, answerWait)
		defer cancel()
		return op.sb.conn.link.Exec(ctx, link.Command{Argv: p.Install(release, token), Stdout: &output, Stderr: &output})
	}
	status, err := install()
	if err == nil && status == agent.NeedsCopy {
		op.step("Copying %s in", p.Title) // That spares a reboot to a sandbox that booted without it.
		if err = unpack(ctx, op.sb.conn.link, p.CopyPath(), func(w io.Writer) error { return op.agentCache().Pack(w, release) }); err == nil {
			status, err = install()
		}
	}
	if err == nil && status != 0 {
		return problem.New("its settings could not be written in the sandbox").Hint("%s", output.Lines(4))
	}
	return err
}
