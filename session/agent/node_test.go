package agent

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"cohort/vm"
)

const scriptProfile = "package = 'tool'\ndependencies = ['node-linux-{arch}']\nprogram = \"it's main.js\""

func TestWhichNodeAnAgentGets(t *testing.T) {
	p, err := loadText(t, scriptProfile)
	must(t, err)
	nodes := map[string]any{}
	for version := range strings.FieldsSeq("22.9.0 24.2.0 24.10.0 24.11.0-rc.1 25.1.0 26.0.0 26.3.0 nightly") {
		nodes[version] = map[string]string{"version": version}
	}
	for engines, want := range map[string]string{
		`{"node": ">=22.19.0"}`: "24.10.0", `{"node": "^20 || ~24.2"}`: "24.2.0", `{"node": ">=24.11"}`: "26.3.0",
		`null`: "24.10.0", `["node >=0.4"]`: "24.10.0", `{"node": ">=28"}`: "",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			versions := nodes
			if r.URL.Path == "/tool" {
				versions = map[string]any{"1.0.0": map[string]any{"version": "1.0.0", "engines": json.RawMessage(engines)}}
			}
			_ = json.NewEncoder(w).Encode(map[string]any{"versions": versions})
		}))
		release, err := NewRegistry(server.URL, "").Resolve(t.Context(), p, "1.0.0")
		if server.Close(); want == "" {
			wantError(t, err, `has no Node from 24 on that own 1.0.0 accepts (">=28")`)
		} else if err != nil || release.Parts[1].Version != want {
			t.Errorf("for %s it gets %v and %v, want %s", engines, release.Parts, err, want)
		}
	}
}

func TestAnAgentsNodeIsItsAlone(t *testing.T) {
	p, err := loadText(t, scriptProfile)
	must(t, err)
	node := forHost("node-linux-{arch}")
	from := registry(t, false, map[string][]string{
		"tool": {"package/it's main.js", "script"},
		node:   {"package/bin/node", "#!/bin/sh\nprintf '[%s]' \"$(cat \"$1\")\" \"$2\" \"$PATH\"", "package/include/node.h", ""},
	})
	var release Release
	for name, folder := range map[string]string{"tool": ".", node: nodeFolder} {
		listed, err := from.manifest(t.Context(), name, "latest")
		must(t, err)
		release.Parts = append(release.Parts, Part{name, listed.Version, listed.Dist.Integrity, folder})
	}
	cache := Cache(filepath.Join(t.TempDir(), "my cache"))
	must(t, cache.Fetch(t.Context(), from, p, release, func(vm.Step) {}))
	if _, err := os.Stat(filepath.Join(cache.Dir(release), nodeFolder, "include")); err == nil {
		t.Error("Node's headers were kept")
	}
	program, err := cache.Program(p, release)
	must(t, err)
	link := filepath.Join(t.TempDir(), "own")
	must(t, os.Symlink(filepath.Join(cache.Dir(release), program), link))
	cmd := exec.Command(link, "a b")
	cmd.Env = []string{"PATH=/usr/bin:/bin"}
	if out, err := cmd.CombinedOutput(); err != nil || string(out) != "[script][a b][/usr/bin:/bin]" {
		t.Errorf("it prints %q and %v", out, err)
	}
}
