package workspace

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"cohort/session/workspace/git"
	"cohort/vm/lazy"
)

// A setting is one line of git's config, from any of its files.
type setting struct {
	scope, key, value string
}

type settings []setting

// The sandbox gets only settings that are known to be harmless, since a token
// can be anywhere: in an alias, a helper's arguments, a tool's own section.
var (
	// fileSettings decide how files compare, so they count from any scope.
	fileSettings = lazy.Compile(`^(core\.(filemode|autocrlf|eol|symlinks|quotepath)|status\.(showuntrackedfiles|renames))$`)
	userSettings = lazy.Compile(`^(user\.(name|email)|pull\.(rebase|ff)|push\.(default|autosetupremote))$`)
	// wholeSettings make sense only with the whole repository.
	wholeSettings = lazy.Compile(`^(core\.sparsecheckout(cone)?|index\.sparse|extensions\.partialclone|remote\.pushdefault|submodule\.active` +
		`|remote\..+\.(url|pushurl|fetch|push|tagopt|promisor|partialclonefilter)` +
		`|branch\..+\.(remote|pushremote|merge|rebase)|submodule\..+\.(url|active|branch|ignore))$`)
	credentialSettings = lazy.Compile(`^(credential\.|http\.(.+\.)?extraheader$|url\..+://[^/]+@.*insteadof$)`)

	// A token often stands in the place of a web URL's user name. Elsewhere the name is needed.
	webLogin   = lazy.Compile(`(?i)(https?://)[^/]*@`)
	webQuery   = lazy.Compile(`(?i)(https?://[^?]*)\?.*`)
	otherLogin = lazy.Compile(`(://[^/:@]*):[^/]*@`)
)

// lfsSettings use Git LFS in a sandbox that has it, even if its system's config does not.
var lfsSettings = settings{
	{key: "filter.lfs.clean", value: "if command -v git-lfs >/dev/null; then git-lfs clean -- %f; else cat; fi"},
	{key: "filter.lfs.smudge", value: "if command -v git-lfs >/dev/null; then git-lfs smudge -- %f; else cat; fi"},
}

var filterSetting = lazy.Compile(`^filter\.(.+)\.(clean|process)$`)

func (r *repo) readSettings(ctx context.Context) error {
	records, err := r.git.Records(ctx, nil, "config", "-z", "--list", "--show-scope")
	r.filters = map[string]bool{}
	for ; len(records) >= 2; records = records[2:] {
		s := parseSetting(records[0], records[1])
		r.settings = append(r.settings, s)
		if driver := filterSetting().FindStringSubmatch(s.key); driver != nil && s.value != "" {
			r.filters[driver[1]] = true
		}
	}
	return err
}

// parseSetting reads one record of `git config -z --list`.
func parseSetting(scope, record string) setting {
	key, value, hasValue := strings.Cut(record, "\n")
	if !hasValue {
		value = "true"
	}
	return setting{scope: scope, key: key, value: value}
}

// get returns a key's value, which is the last one.
func (all settings) get(key string) string {
	for _, s := range slices.Backward(all) {
		if s.key == key {
			return s.value
		}
	}
	return ""
}

// globalIgnores returns the ignore rules that the user has for all repositories. A
// repository's own config has no say in which file of the host is read.
func (r *repo) globalIgnores() []byte {
	global := slices.DeleteFunc(slices.Clone(r.settings), func(s setting) bool { return s.scope != "global" && s.scope != "system" })
	file := global.get("core.excludesfile")
	if below, ok := strings.CutPrefix(file, "~/"); ok {
		file = filepath.Join(os.Getenv("HOME"), below)
	}
	rules, _ := os.ReadFile(cmp.Or(file, filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(os.Getenv("HOME"), ".config")), "git", "ignore"))) // It need not exist.
	return rules
}

// GitIdentity returns the user.name and user.email that the user has in a project.
func GitIdentity(ctx context.Context, project string) map[string]string {
	identity := map[string]string{}
	records, _ := git.Runner{Dir: project}.Records(ctx, nil, "config", "-z", "--get-regexp", `^user\.(name|email)$`) // A failure lists none.
	for _, record := range records {
		key, value, _ := strings.Cut(record, "\n")
		if identity[key] = value; value == "" { // The last one counts.
			delete(identity, key)
		}
	}
	return identity
}

func (all settings) partialClone() bool {
	return slices.ContainsFunc(all, func(s setting) bool {
		return s.key == "extensions.partialclone" || strings.HasSuffix(s.key, ".promisor")
	})
}

// forSandbox returns the config file of the copy of r, and whether it lost credentials.
func (all settings) forSandbox(r *repo, withCredentials bool) (config string, redacted bool) {
	kept := settings{{key: "core.repositoryformatversion", value: "0"}}
	if r.hash != "sha1" {
		kept = settings{{key: "core.repositoryformatversion", value: "1"}, {key: "extensions.objectformat", value: r.hash}}
	}
	if r.filters[git.LFS] {
		kept = append(kept, lfsSettings...)
	}
	for _, s := range all {
		local := s.scope == "local" || s.scope == "worktree"
		switch {
		case fileSettings().MatchString(s.key), local && userSettings().MatchString(s.key):
			kept = append(kept, s)
		case !local || r.prefix != "":
		case wholeSettings().MatchString(s.key):
			if bare := withoutLogin(s.value); bare != s.value && !withCredentials {
				s.value, redacted = bare, true
			}
			kept = append(kept, s)
		case credentialSettings().MatchString(s.key) && withCredentials:
			kept = append(kept, s)
		case credentialSettings().MatchString(s.key):
			redacted = true
		}
	}
	return kept.String(), redacted
}

func withoutLogin(url string) string {
	url = webLogin().ReplaceAllString(url, "$1")
	url = webQuery().ReplaceAllString(url, "$1")
	return otherLogin().ReplaceAllString(url, "$1@")
}

// String spells the settings as a config file.
func (all settings) String() string {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	var file strings.Builder
	var open string
	for _, s := range all {
		dot := strings.LastIndex(s.key, ".")
		if s.key[:dot] != open {
			open = s.key[:dot]
			if section, subsection, ok := strings.Cut(open, "."); ok {
				fmt.Fprintf(&file, "[%s \"%s\"]\n", section, quote(subsection))
			} else {
				fmt.Fprintf(&file, "[%s]\n", section)
			}
		}
		fmt.Fprintf(&file, "\t%s = \"%s\"\n", s.key[dot+1:], quote(s.value))
	}
	return file.String()
}
