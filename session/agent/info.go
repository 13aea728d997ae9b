package agent

import (
	"strings"

	"cohort/vm/problem"
)

// Info describes an agent that sandboxes can run.
type Info struct {
	Name    string `json:"name"`
	Title   string `json:"title"`
	Package string `json:"package"`
	// Version is the pinned one. Only the list of all agents gives it, once the agent has been used.
	Version string `json:"version,omitempty"`
	// Secret names its key, and Env is where people usually keep that.
	Secret string `json:"secret"`
	Env    string `json:"env"`
	// Provider is the user's choice, if any, and KeyFor says in words where the key goes.
	Provider string `json:"provider,omitempty"`
	KeyFor   string `json:"key_for,omitempty"`
	// SignInHosts is what a subscription adds to its hosts, if it can run on one.
	// SignsIn says that a sandbox's agent does, and then it has no Secret.
	SignInHosts []string `json:"sign_in_hosts,omitempty"`
	CanSignIn   bool     `json:"can_sign_in"`
	// SignInEnv is where people keep a token that stands for a sign-in.
	SignInEnv string `json:"sign_in_env,omitempty"`
	SignsIn   bool   `json:"signs_in,omitempty"`
	// Problem says what is wrong with its profile.
	Problem string `json:"problem,omitempty"`
}

// Describe may be called on nil.
func (p *Profile) Describe() Info {
	if p == nil {
		return Info{}
	}
	keyFor := strings.Join(p.Key().Hosts, ", ")
	if p.route != nil {
		keyFor = p.route.Title
	}
	return Info{
		Provider: p.choice.Use, KeyFor: keyFor,
		Name: p.Name(), Title: p.Title, Package: p.Package, Secret: p.Key().Secret, Env: p.Key().Env,
		SignInHosts: p.SignInHosts(), CanSignIn: p.CanSignIn(), SignsIn: p.SignsIn(), SignInEnv: p.SignIn.TokenEnv,
	}
}

// ErrNone is the error for a sandbox that has no agent.
func ErrNone(sandbox string) error {
	return problem.New("%s has no agent", sandbox).Hint("`cohort up DIR --agent claude` gives it one")
}
