package workspace

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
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
	fileSettings = regexp.MustCompile(`^(core\.(filemode|autocrlf|eol|symlinks|quotepath)|status\.(showuntrackedfiles|renames))$`)
	userSettings = regexp.MustCompile(`^(user\.(name|email)|pull\.(rebase|ff)|push\.(default|autosetupremote))$`)
	// wholeSettings make sense only with the whole repository.
	wholeSettings = regexp.MustCompile(`^(core\.sparsecheckout(cone)?|index\.sparse|extensions\.partialclone|remote\.pushdefault|submodule\.active` +
		`|remote\..+\.(url|pushurl|fetch|push|tagopt|promisor|partialclonefilter)` +
		`|branch\..+\.(remote|pushremote|merge|rebase)|submodule\..+\.(url|active|branch|ignore))$`)
	credentialSettings = regexp.MustCompile(`^(credential\.|http\.(.+\.)?extraheader$|url\..+://[^/]+@.*insteadof$)`)

	// A token often stands in the place of a web URL's user name. Elsewhere the name is needed.
	webLogin   = regexp.MustCompile(`(?i)(https?://)[^/]*@`)
	webQuery   = regexp.MustCompile(`(?i)(https?://[^?]*)\?.*`)
	otherLogin = regexp.MustCompile(`(://[^/:@]*):[^/]*@`)
)

func (r *repo) settings(ctx context.Context) (settings, error) {
	records, err := r.git.records(ctx, nil, "config", "-z", "--list", "--show-scope")
	var all settings
	for ; len(records) >= 2; records = records[2:] {
		key, value, hasValue := strings.Cut(records[1], "\n")
		if !hasValue {
			value = "true"
		}
		all = append(all, setting{scope: records[0], key: key, value: value})
	}
	return all, err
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
	for _, s := range all {
		local := s.scope == "local" || s.scope == "worktree"
		switch {
		case fileSettings.MatchString(s.key), local && userSettings.MatchString(s.key):
			kept = append(kept, s)
		case !local || r.prefix != "":
		case wholeSettings.MatchString(s.key):
			if bare := withoutLogin(s.value); bare != s.value && !withCredentials {
				s.value, redacted = bare, true
			}
			kept = append(kept, s)
		case credentialSettings.MatchString(s.key) && withCredentials:
			kept = append(kept, s)
		case credentialSettings.MatchString(s.key):
			redacted = true
		}
	}
	return kept.String(), redacted
}

func withoutLogin(url string) string {
	url = webLogin.ReplaceAllString(url, "$1")
	url = webQuery.ReplaceAllString(url, "$1")
	return otherLogin.ReplaceAllString(url, "$1@")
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
