//go:build long

package test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cohort/test/rig"
	it "cohort/vm/image/imagetest"
)

// TestLongPodmanObeysThePolicy installs podman from Debian's mirror, which takes
// minutes under emulation.
func TestLongPodmanObeysThePolicy(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }))
	defer site.Close()
	project := u.Project("app", "cohort.toml", "[sandbox]\npackages = ['podman']\n"+rig.Upstream{Server: site}.Allow("site.test"))
	it.Save(t, filepath.Join(project, "busybox.tar"), it.Image(t, v1.Config{}, it.Tar(t, append(it.Busybox(t), it.Dir("tmp"))...)))
	up := u.Command("cohort", "up", "--yes", project)
	up.Cancel = nil // the usual patience is too short
	if out, err := up.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}

	for name, podman := range map[string]string{"rootless": "podman", "rootful": "sudo podman"} {
		u.Steps(rig.Step{Name: name, Run: func(t *testing.T) {
			rig.Equal(t, "the storage", u.Sh("app", podman+" load -qi busybox.tar >/dev/null; "+
				podman+` info -f '{{.Store.GraphDriverName}} {{index .Store.GraphStatus "Backing Filesystem"}}'`), "overlay extfs")
			u.Sh("app", podman+" network create own")
			for _, network := range []string{"", "--network=own"} {
				denied := name + strings.TrimPrefix(network, "--network=") + ".test"
				out := u.Sh("app", podman+" run --rm --user 4321 "+network+" saved sh -c 'id -u; wget -qO- site.test; wget -O- "+denied+"; wget -O- 192.0.2.1' 2>&1 || true")
				rig.Contains(t, out, "4321\nhello")
				rig.Equal(t, "refusals in\n"+out, strings.Count(out, "403 Forbidden"), 2)
				rig.Contains(t, u.Run("egress", "log", "app"), denied)
			}
			rig.Equal(t, "a published port", u.Sh("app", podman+" run -dq --name web -p 8080:80 saved sh -c 'echo served >/tmp/a; httpd -f -h /tmp' >/dev/null; "+
				"curl -sS --retry 20 --retry-all-errors 127.0.0.1:8080/a; "+podman+" rm -ft0 web >/dev/null"), "served")
		}})
	}
}
