package agent

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"cohort/session/agent/provider"
	"cohort/session/config"
	"cohort/session/config/tomlfile"
	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// SignIn is how an agent runs on a subscription in place of a leased key. The
// agent's own flow does that, so the credential lives in the guest.
type SignIn struct {
	// File, in the home folder, is where the agent keeps the credential.
	File string `toml:"file"`
	// Login is a shell command that runs before the agent while File is missing,
	// and Logout one that runs when the sandbox goes back to a key.
	Login  string            `toml:"login"`
	Logout string            `toml:"logout"`
	Allow  []config.Rule     `toml:"allow"`
	Env    map[string]string `toml:"env" text:"raw"`
	// TokenEnv is where people keep a token that the agent's own flow has issued for other
	// machines, and TokenFile is the text of File with that {token} in it.
	TokenEnv  string `toml:"token_env"`
	TokenFile string `toml:"token_file" text:"raw"`
	// ProjectEnv has the variables that name the cloud project which an account is billed to. The sandbox gets the first.
	ProjectEnv []string `toml:"project_env"`
}

// MaxSignInBytes bounds SignIn.File where it passes through the host.
const MaxSignInBytes = 256 << 10

func (p *Profile) checkSignIn(file *tomlfile.File) error {
	if name := p.SignIn.File; file.Has("sign_in") && (!fs.ValidPath(name) || strings.HasPrefix(name, "~")) {
		return file.Errorf("sign_in", "sign_in needs the file that holds the credential").Hint("Name it from the home folder, like file = \".agent/auth.json\".")
	}
	return config.Needs{Allow: p.SignIn.Allow, Env: p.SignIn.Env}.CheckUnder(file, "sign_in")
}

// CanSignIn reports whether the profile has a SignIn.
func (p *Profile) CanSignIn() bool { return p.SignIn.File != "" }

// SignsIn reports whether the profile came from SigningIn.
func (p *Profile) SignsIn() bool { return p.signsIn }

// SigningIn returns the agent as it runs on a subscription. It has no key,
// which it would prefer to its sign-in.
func (p *Profile) SigningIn() *Profile {
	if !p.CanSignIn() || p.signsIn {
		return p
	}
	choice := p.choice
	p = cmp.Or(p.unchosen, p) // A subscription is the maker's, whichever provider the user has chosen.
	q := *p
	q.signsIn, q.Allow, q.Env, q.Files = true, slices.Concat(p.Allow, p.SignIn.Allow), map[string]string{}, maps.Clone(p.Files)
	q.Credentials = p.Credentials[min(1, len(p.Credentials)):]
	maps.Copy(q.Env, p.Env)
	maps.Copy(q.Env, p.SignIn.Env)
	if choice.Project != "" && len(p.SignIn.ProjectEnv) > 0 {
		q.Env[p.SignIn.ProjectEnv[0]] = choice.Project
	}
	delete(q.Files, p.SignIn.File)
	return &q
}

// SignInHosts lists what a sign-in allows beyond the agent's usual hosts.
func (p *Profile) SignInHosts() (hosts []string) {
	for _, rule := range p.SignIn.Allow {
		if !slices.Contains(hosts, rule.Host) {
			hosts = append(hosts, rule.Host)
		}
	}
	return hosts
}

// GuardedHosts lists the hosts that take only the tokens of the agent's sign-in; none if it does not sign in.
func (p *Profile) GuardedHosts() (hosts []string) {
	if p == nil || !p.signsIn {
		return nil
	}
	for _, rule := range p.Allow {
		if rule.Host != "*" {
			hosts = append(hosts, rule.Host)
		}
	}
	return hosts
}

// Is reports whether other is the same agent, with the same way to be known to its model.
func (p *Profile) Is(other *Profile) bool {
	return p != nil && other != nil && p.name == other.name && p.signsIn == other.signsIn && p.PaysLike(other)
}

var tokenSyntax = lazy.Compile(`^[\w.~+/=-]{8,1000}$`)

// SignInFile returns the content of the agent's sign-in for a token from its TokenEnv.
func (p *Profile) SignInFile(token string) ([]byte, error) {
	if token = strings.TrimSpace(token); p.SignIn.TokenFile == "" || !tokenSyntax().MatchString(token) {
		return nil, problem.New("that is not a token which %s signs in with", p.Title).Hint("Unset $%s to sign in by its own flow", p.SignIn.TokenEnv)
	}
	return []byte(strings.ReplaceAll(p.SignIn.TokenFile, "{token}", token)), nil
}

// KeepProject saves the cloud project that the user's environment names for an agent's sign-in, unless they have chosen one.
func KeepProject(configDir, name string, getenv func(string) string) error {
	p, err := Load(configDir, name)
	if p == nil || len(p.SignIn.ProjectEnv) == 0 {
		return err
	}
	user, userErr := config.LoadUser(configDir)
	env, err := provider.ReadEnvironment(getenv, p.HostSettings)
	choice, variable := user.Providers[name], env.First(p.SignIn.ProjectEnv...)
	if err := cmp.Or(userErr, err); err != nil || choice.Project != "" || variable == "" {
		return err
	}
	choice.Project = env.Get(variable)
	if err := provider.CheckValues(choice); err != nil {
		return fmt.Errorf("%s cannot be used: %w", env.Origin(variable), err)
	}
	return config.SetProvider(configDir, name, choice)
}

// HasSignIn is the command that succeeds if the sandbox holds a credential.
func (p *Profile) HasSignIn() []string { return p.onSignIn(`[ -s "$1" ]`) }

// ReadSignIn is the command that prints the credential, or nothing if there is none.
func (p *Profile) ReadSignIn() []string { return p.onSignIn(`[ ! -e "$1" ] || cat "$1"`) }

// WriteSignIn is the command that makes its input the credential.
func (p *Profile) WriteSignIn() []string {
	return p.onSignIn(`umask 077; mkdir -p "${1%/*}"; cat >"$1.new"; if [ -s "$1.new" ]; then mv "$1.new" "$1"; else rm -f "$1.new" "$1"; fi`)
}

func (p *Profile) onSignIn(script string) []string {
	return []string{"sh", "-ec", "cd; " + script, "cohort", "./" + p.SignIn.File}
}

// afterLogin is the command that runs argv once the user has signed in.
func (p *Profile) afterLogin(argv []string) []string {
	if !p.signsIn {
		return argv
	}
	const script = `[ -s "$HOME/$1" ] || PATH=$HOME/.local/bin:$PATH sh -c "$2" || exit; shift 2; exec "$@"`
	return slices.Concat([]string{"sh", "-c", script, "cohort", p.SignIn.File, cmp.Or(p.SignIn.Login, ":")}, argv)
}
