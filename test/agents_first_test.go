package test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"cohort/test/rig"
)

const registryToken = "made-up-registry-token"

// privateRegistry is an npm registry that wants registryToken. It has versions
// 1.0.0 and 2.0.0 of every package.
type privateRegistry struct {
	// files returns the one file of a version besides its package.json.
	files  func(version string) (name, text string)
	latest atomic.Value
	down   atomic.Bool
}

func (r *privateRegistry) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	name, file, isDownload := strings.Cut(req.URL.Path[1:], "/-/")
	switch {
	case req.Header.Get("Authorization") != "Bearer "+registryToken:
		w.WriteHeader(http.StatusUnauthorized)
	case r.down.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case isDownload:
		_, _ = w.Write(r.pack(name, strings.TrimSuffix(file, ".tgz")))
	default:
		versions := map[string]any{}
		for _, version := range []string{"1.0.0", "2.0.0"} {
			sum := sha512.Sum512(r.pack(name, version))
			versions[version] = map[string]any{"name": name, "version": version, "dist": map[string]string{
				"tarball": fmt.Sprintf("https://%s/%s/-/%s.tgz", req.Host, name, version), "integrity": "sha512-" + base64.StdEncoding.EncodeToString(sum[:]),
			}}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(map[string]any{"name": name, "dist-tags": map[string]any{"latest": r.latest.Load()}, "versions": versions})
	}
}

// pack writes to memory, which cannot fail.
func (r *privateRegistry) pack(name, version string) []byte {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipper)
	add := func(name, text string) {
		_ = archive.WriteHeader(&tar.Header{Name: "package/" + name, Mode: 0o644, Size: int64(len(text))})
		_, _ = archive.Write([]byte(text))
	}
	add("package.json", fmt.Sprintf(`{"name": %q, "version": %q}`, name, version))
	add(r.files(version))
	_, _ = archive.Close(), zipper.Close()
	return packed.Bytes()
}

// assistant sorts before the built-in agents.
const assistant = `title = "Assistant"
package = "assistant"
program = "run"
files = { ".assistant/auth" = "{token}" }

[[credential]]
secret = "assistant"
env = "ASSISTANT_KEY"
hosts = ["model.example.com"]

[sign_in]
file = ".assistant/auth"
login = 'echo Visit https://login.example.com/?state=$(seq -s- 100); read code; echo "$code" >~/.assistant/auth'
allow = [{ host = "login.example.com" }]
`

// firstRun is somebody who has never run Cohort, at a company with a registry of its own.
type firstRun struct {
	*rig.User
	registry *privateRegistry
	npmrc    string
	term     *rig.Terminal
}

func TestFirstRun(t *testing.T) {
	t.Parallel()
	s := &firstRun{User: rig.NewUser(t), registry: &privateRegistry{files: func(version string) (string, string) {
		return "run", "#!/bin/sh\necho \"assistant " + version + " has [${ASSISTANT_KEY%_*}] and [$(cut -c-12 ~/.assistant/auth)]\"; exec cat\n"
	}}}
	s.registry.latest.Store("1.0.0")
	address := s.Upstream(s.registry).URL
	s.npmrc = strings.TrimPrefix(address, "https:") + "/:_authToken=${REGISTRY_TOKEN}\n"
	s.Env = append(s.Env, "NPM_CONFIG_REGISTRY="+address, "REGISTRY_TOKEN="+registryToken, "ASSISTANT_KEY=made-up-key")
	s.Write(filepath.Join(s.Home, "agents", "assistant.toml"), assistant)
	s.Write(filepath.Join(s.Home, "config.toml"), "[sandbox]\nbackend = \"container\"\n")
	s.Project("app", "notes.txt", "one\n")
	s.term = s.Terminal(160, 40)
	s.Steps(
		rig.Step{Name: "choose, retry and give a key", Run: s.choose},
		rig.Step{Name: "update", Run: s.update},
		rig.Step{Name: "sign in", Run: s.signIn},
		rig.Step{Name: "keep the sign-in", Run: s.keepSignIn},
		rig.Step{Name: "sign out", Run: s.signOut},
	)
}

func (s *firstRun) choose(t *testing.T) {
	s.term.Line("cd app && cohort")
	s.term.Wait("Which agent?", "found $ASSISTANT_KEY", "Esc later")
	s.term.Keys("1")
	s.term.Wait("A key for Assistant", "y use it")
	s.term.Keys("y")
	s.term.Wait("it wants a sign-in", "npm login", "Enter tries again")
	rig.Equal(t, "the lease", s.Lease("app").State, "active")

	// A stop in between does not turn the pane into a shell either.
	s.registry.down.Store(true)
	s.Write(filepath.Join(s.Dir, ".npmrc"), s.npmrc)
	s.Run("stop", "app")
	rig.Contains(t, s.Try("resume", "app").Stderr, "503")
	s.WaitPane(s.Panes("app")[0], "503")
	s.registry.down.Store(false)
	s.term.Keys("Enter")
	s.term.Wait("assistant 1.0.0 has [cohort_lease] and [cohort_lease]")
	rig.Equal(t, "the number of panes", len(s.Panes("app")), 1)
}

func (s *firstRun) version() string {
	var agents []struct{ Name, Version string }
	s.JSON(&agents, "agent", "ls")
	return agents[0].Name + " " + agents[0].Version
}

func (s *firstRun) update(t *testing.T) {
	s.registry.latest.Store("2.0.0")
	s.registry.down.Store(true)
	s.Run("up", s.Project("second"))
	s.registry.down.Store(false)
	rig.Contains(t, s.Sh("second", "assistant </dev/null"), "assistant 1.0.0")
	rig.Contains(t, s.Try("agent", "update", "assistant", "--to", "3.0.0").Stderr, `no version "3.0.0"`)
	rig.Equal(t, "the pin", s.version(), "assistant 1.0.0")
	s.Run("agent", "update")
	rig.Equal(t, "the pin", s.version(), "assistant 2.0.0")
	rig.Contains(t, s.Sh("second", "assistant </dev/null"), "assistant 1.0.0")
	s.Run("stop", "second")
	s.Run("resume", "second")
	rig.Contains(t, s.Sh("second", "assistant </dev/null"), "assistant 2.0.0")
	s.Run("rm", "second", "--yes")
}

func (s *firstRun) signIn(t *testing.T) {
	s.Run("snapshot", "app", "with-key")
	rig.Equal(t, "the check before", s.Try("egress", "check", "app", "https://login.example.com/").Status, 1)
	s.term.Keys("C-b", "K")
	s.term.Wait("s subscription")
	s.term.Keys("s")
	s.term.Wait("This allows login.example.com")
	s.term.Keys("y")
	s.term.Wait("Visit https://", "copy the sign-in link")
	s.Run("egress", "check", "app", "https://login.example.com/")
	s.term.Keys("C-b", "L")
	s.term.Wait("Copied a link to login.example.com")
	rig.Equal(t, "the clipboard", s.term.Tmux("show-buffer"), "https://login.example.com/?state="+s.Sh("app", "seq -s- 100"))
	s.term.Keys("q")
	s.term.Line("first")
	s.term.Wait("has [] and [first]")
	s.term.Match(`assistant sign-in +in-guest`)
	rig.Contains(t, s.Try("lease", "revoke", s.Lease("app").ID).Stderr, "cohort agent sign-out app")
}

func (s *firstRun) keepSignIn(t *testing.T) {
	s.Run("snapshot", "app", "signed-in")
	s.Sh("app", "echo refreshed >~/.assistant/auth")
	s.Run("stop", "app")
	rig.Equal(t, "the state", s.Lease("app").State, "in-guest")
	for _, label := range []string{"signed-in", "with-key"} {
		s.Run("restore", "app", label)
		s.WaitPane(s.Panes("app")[0], "has [] and [refreshed]")
	}
}

func (s *firstRun) signOut(t *testing.T) {
	s.Run("agent", "sign-out", "app")
	s.WaitPane(s.Panes("app")[0], "has [cohort_lease] and [cohort_lease]")
	s.Run("restore", "app", "signed-in")
	rig.Contains(t, s.Sh("app", "cat ~/.assistant/auth"), "cohort_lease_")
	rig.Equal(t, "the lease", s.Lease("app").State, "active")
	rig.Equal(t, "the check after", s.Try("egress", "check", "app", "https://login.example.com/").Status, 1)
}
