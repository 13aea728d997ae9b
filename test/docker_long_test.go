//go:build long

package test

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cohort/test/rig"
	it "cohort/vm/image/imagetest"
)

// In composeFile, web serves only once its health has been checked, and client asks it only once.
const composeFile = `services:
  web:
    build: .
    command: sh -c 'until [ -e /checked ]; do sleep 1; done; exec httpd -f -h /site'
    ports: ["8080:80"]
    restart: always
    healthcheck: {test: "wget -O /dev/null 127.0.0.1/page || ! touch /checked", interval: 3s, timeout: 2m, retries: 100}
  client:
    image: registry.example.com/small:1
    depends_on: {web: {condition: service_healthy}}
    volumes: [".:/project"]
    command: sh -c 'wget -O /project/from-web web/page; wget -O- compose.test 2>/project/refusal; true'
`

// TestLongDockerObeysThePolicy installs docker from Debian's mirror, which takes minutes under emulation.
func TestLongDockerObeysThePolicy(t *testing.T) {
	t.Parallel()
	u, registry := rig.NewUser(t), it.NewRegistry(t, false)
	registry.Push("small:1", it.Image(t, v1.Config{}, it.Tar(t, it.Busybox(t)...)))
	toRegistry := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry.Host})
	site := u.Upstream(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/v2") {
			r.Header.Set("X-Forwarded-Proto", "https")
			toRegistry.ServeHTTP(w, r)
		} else {
			fmt.Fprint(w, greeting)
		}
	}))
	project := u.Project("app", "compose.yaml", composeFile, "Dockerfile", "FROM registry.example.com/small:1\nRUN mkdir /site && echo served >/site/page\n",
		"cohort.toml", "[sandbox]\npackages = ['docker']\n"+site.Allow("registry.example.com")+site.Allow("files.example.com"))
	patiently := func(args ...string) string {
		cmd := u.Command("cohort", args...)
		cmd.Cancel = nil // the usual patience is too short
		out, err := cmd.CombinedOutput()
		if err != nil {
			u.T.Fatalf("%q: %v\n%s\n%s", args, err, out, u.Try("exec", "app", "--", "tail", "/var/log/docker.log").Stdout)
		}
		return strings.TrimSpace(string(out))
	}
	sh := func(script string) string { return patiently("exec", "app", "--", "bash", "-ec", script) }
	patiently("up", "--yes", project)
	u.Steps(
		rig.Step{Name: "it runs with no more set-up", Run: func(t *testing.T) {
			rig.Equal(t, "the storage", sh(`docker info -f '{{.Driver}}'`), "overlay2")
			rig.Contains(t, sh("id -Gn"), "docker")
		}},
		rig.Step{Name: "run", Run: func(t *testing.T) {
			out := sh(`docker run --rm --cgroupns host registry.example.com/small:1 sh -c 'cat /proc/self/cgroup; wget -O- run.test; wget -O- 192.0.2.1' || true; docker pull pull.example.com/other || true`)
			rig.Contains(t, out, "/programs/")
			rig.Equal(t, "whether both were refused in\n"+out, strings.Count(out, "403 Forbidden") >= 2, true)
			rig.Contains(t, u.Run("egress", "log", "app"), "run.test", "192.0.2.1", "pull.example.com")
		}},
		rig.Step{Name: "build", Run: func(t *testing.T) {
			sh(`mkdir -p /tmp/image/root/etc/ssl/certs; cd /tmp/image; echo '` + trustingRecipe + `' >Dockerfile; ` + gatherTools + `
				docker build -t registry.example.com/trusting . && docker push registry.example.com/trusting`)
			rig.Equal(t, "the pages of the build and of a run", sh("docker run --rm registry.example.com/trusting sh -c 'cat /pages; curl -sS https://files.example.com/'"), strings.Repeat(greeting, 4))
			rig.Contains(t, sh(`! printf 'FROM registry.example.com/small:1\nRUN wget build.test\n' | docker build -`), "403 Forbidden")
			rig.Contains(t, u.Run("egress", "log", "app"), "build.test")
		}},
		rig.Step{Name: "compose", Run: func(t *testing.T) {
			sh("docker compose up -d; docker wait workspace-client-1")
			rig.Contains(t, sh("cat from-web refusal; curl -sS 127.0.0.1:8080/page"), "served\n", "403 Forbidden\nserved")
			rig.Equal(t, "its health", sh("docker inspect -f '{{.State.Health.Status}}' workspace-web-1"), "healthy")
			rig.Equal(t, "a command beside it", sh("docker compose exec -T web cat /site/page"), "served")
		}},
		rig.Step{Name: "after a stop, the daemon and its services come back", Run: func(t *testing.T) {
			patiently("stop", "app")
			patiently("resume", "app")
			rig.Equal(t, "the service", sh("docker ps --format '{{.Names}}'; curl -s --retry 60 --retry-delay 1 --retry-all-errors 127.0.0.1:8080/page"), "workspace-web-1\nserved")
		}},
	)
}
