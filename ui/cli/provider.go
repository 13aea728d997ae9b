package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"cohort/session"
	"cohort/session/agent"
	"cohort/session/agent/provider"
	"cohort/session/config"
	"cohort/session/daemon"
	"cohort/vm/lease"
	"cohort/vm/problem"
)

func agentUseCommand(a *app) *cobra.Command {
	var wanted config.Provider
	cmd := command("use AGENT [PROVIDER]", "Choose whose models an agent uses: a gateway, Bedrock, Vertex or another", func(ctx context.Context, args []string) error {
		if len(args) > 1 {
			wanted.Use = args[1]
		}
		offer, err := agent.Offer(a.home.Config, args[0], wanted, os.Getenv)
		if err != nil {
			return err
		}
		secrets, err := call(ctx, a, daemon.Secrets, daemon.None{})
		if err != nil {
			return err
		}
		isSet := slices.ContainsFunc(secrets, func(s lease.SecretInfo) bool { return s.Name == offer.Secret })
		if isSet && offer.HasKey() && a.confirm(ctx, fmt.Sprintf("Replace the secret %s with %s?", offer.Secret, offer.Origin)) != nil {
			offer = offer.WithoutKey()
			tell("The secret %s stays as it is.", offer.Secret)
		}
		if !isSet && !offer.HasKey() {
			if offer, err = a.askForKey(ctx, args[0], offer); err != nil {
				return err
			}
		}
		if err := a.accept(ctx, args[0], offer); err != nil {
			return err
		}
		tell("%s uses %s, in every project. An agent that is running needs a new pane.", args[0], offer.Title)
		if !isSet && !offer.HasKey() {
			tell("It has no key for that yet. Give it one with: cohort secret set %s", offer.Secret)
		}
		return nil
	})
	cmd.Long = cmd.Short + `.

What you leave out comes from your environment and the agent's own settings on this machine,
the key included. The key stays on the host. The choice is saved as [provider.AGENT] in your
config.toml, and holds for every project. "cohort agent providers" lists the providers.`
	cmd.Example = "  cohort agent use claude\n  cohort agent use claude bedrock --region eu-west-1\n" +
		"  cohort agent use codex --url https://llm.example.com/v1\n  cohort agent use opencode openrouter"
	flags := cmd.Flags()
	flags.StringVar(&wanted.URL, "url", "", "the `URL` of a gateway that stands in for the provider")
	flags.StringVar(&wanted.Header, "header", "", "the `HEADER` in which the gateway wants its key")
	flags.StringVar(&wanted.API, "api", "", "the `API` to speak, if the provider has several")
	flags.StringVar(&wanted.Region, "region", "", "the cloud's `REGION`")
	flags.StringVar(&wanted.Project, "project", "", "the Google Cloud `PROJECT`")
	flags.StringVar(&wanted.Model, "model", "", "the `MODEL` to start with, as the provider names it")
	return cmd
}

type providerRow struct {
	*provider.Provider
	Agents []string `json:"agents"`
}

func agentProvidersCommand(a *app) *cobra.Command {
	return a.withJSON(command("providers", "List the providers of models, and the agents that can use each", func(context.Context, []string) error {
		all, err := provider.All(a.home.Config)
		if err != nil {
			return err
		}
		rows := make([]providerRow, len(all))
		for i, p := range all {
			rows[i] = providerRow{p, slices.DeleteFunc(agent.Names(a.home.Config), func(name string) bool {
				profile, err := agent.Load(a.home.Config, name) // `agent ls` reports a bad one.
				return err != nil || !p.Serves(profile.Speaks())
			})}
		}
		return table[providerRow]{
			columns: "NAME SECRET AGENTS",
			row:     func(r providerRow) []string { return []string{r.Name, r.Secret, strings.Join(r.Agents, ",")} },
		}.print(a, rows)
	}))
}

// offerKey gets the key that a sandbox's agent lacks, from the environment or
// the keyboard, if the user agrees. The daemon has said how to give it later.
func (a *app) offerKey(ctx context.Context, sandbox session.Sandbox) error {
	info := sandbox.Agent
	if info.Secret == "" {
		return nil
	}
	leases, err := call(ctx, a, daemon.Leases, sandbox.Name)
	if !slices.ContainsFunc(leases, func(l lease.Lease) bool { return l.Secret == info.Secret && l.State == lease.Missing }) {
		return err
	}
	offer, err := agent.FindKey(a.home.Config, info, os.Getenv)
	if err != nil {
		warn(problem.Text(err))
	}
	if offer.Secret == "" {
		return nil
	}
	if !offer.HasKey() || a.confirm(ctx, fmt.Sprintf("Use %s for %s, at %s? It stays on the host.", offer.Origin, info.Title, offer.Title)) != nil {
		if offer, err = a.askForKey(ctx, info.Title, offer.WithoutKey()); err != nil || !offer.HasKey() {
			return err
		}
	}
	return a.accept(ctx, info.Name, offer)
}

// askForKey adds the key that the user pastes, if there is a user to ask.
func (a *app) askForKey(ctx context.Context, agent string, offer provider.Offer) (provider.Offer, error) {
	if a.yes || !isTerminal(os.Stdin) {
		return offer, nil
	}
	tell("Paste a key for %s at %s, or press Enter to go on without one. It stays on the host.", agent, offer.Title)
	value, err := readSecret(ctx, offer.Secret)
	return offer.WithKey(string(value)), err
}

// accept saves an offer's choice and its key.
func (a *app) accept(ctx context.Context, agent string, offer provider.Offer) error {
	if err := offer.Save(a.home.Config, agent, func(secret string, value []byte) error {
		info, err := call(ctx, a, daemon.SetSecret, daemon.SetSecretRequest{Name: secret, Value: value})
		if err == nil {
			tell("Stored %s as the secret %s (%s).", offer.Origin, info.Name, info.Place)
		}
		return err
	}); err != nil {
		return err
	}
	if offer.HasKey() && offer.Value == nil {
		tell("The secret %s comes from %s.", offer.Secret, offer.Origin)
	}
	return do(ctx, a, daemon.Secrets, daemon.None{}) // It returns once the daemon has read the file.
}
