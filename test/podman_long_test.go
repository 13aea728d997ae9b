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

// TestLongPodmanObeysThePolicy installs the engines from Debian's mirror, which takes
// minutes under emulation.
func TestLongPodmanObeysThePolicy(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }))
	defer site.Close()
	_, readRule := readSite(u)
	project := u.Project("app", "cohort.toml", "[sandbox]\npackages = ['podman', 'buildah', 'wget']\n"+
		rig.Upstream{Server: site}.Allow("site.test")+readRule)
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
	testContainersTrust(u, "app")
}

// The first step has only the image's own bundle to go by, and the second only the variables.
const trustingRecipe = `FROM scratch
COPY root /
RUN env -i /usr/bin/curl -sS https://files.example.com/ >/pages
RUN mv /etc/ssl /ssl && curl -sS https://files.example.com/ >>/pages && wget -qO- https://files.example.com/ >>/pages && mv /ssl /etc/ssl
`

// gatherTools fills the folder root with what that recipe runs.
const gatherTools = `tools=$(echo /bin/{sh,env,mv,cat,sleep} /usr/bin/{curl,wget})
	cp -Ln --parents $tools $(ldd $tools | grep -o '/lib[^ ]*' | sort -u) root
	ls /usr/share/ca-certificates/mozilla/* | head -1 | xargs -I{} cp {} root/etc/ssl/certs/ca-certificates.crt`

func testContainersTrust(u *rig.User, sandbox string) {
	u.Sh(sandbox, `mkdir -p /tmp/image/root/etc/ssl/certs; cd /tmp/image; echo '`+trustingRecipe+`' >Dockerfile; `+gatherTools)
	const get = " curl -sS https://files.example.com/"
	for _, engine := range []struct{ name, build, run string }{
		{"podman", "podman build --layers", "podman"},
		{"sudo podman", "sudo podman build", "sudo podman"},
		{"buildah", "buildah build", "podman"},
	} {
		u.Steps(rig.Step{Name: "trust in " + engine.name, Run: func(t *testing.T) {
			u.Sh(sandbox, engine.build+" -t trusting /tmp/image")
			rig.Equal(t, "the pages of the build and of a run", u.Sh(sandbox, engine.run+" run --rm trusting sh -c 'cat /pages;"+get+"'"), strings.Repeat(greeting, 4))
			rig.Equal(t, "the page of an exec", u.Sh(sandbox, engine.run+" run -d --name idle trusting sh -c 'mv /etc/ssl /ssl; exec sleep 1000' >/dev/null; "+
				engine.run+` exec idle sh -c 'echo $SSL_CERT_FILE;`+get+"'; "+engine.run+" kill idle >/dev/null; "+engine.run+" rm -f idle >/dev/null"),
				"/dev/cohort/etc/ssl/certs/ca-certificates.crt\n"+greeting)
			rig.Equal(t, "the traces of the CA in the image", u.Sh(sandbox, engine.run+` save trusting >/tmp/saved; grep -qaF `+greeting+` /tmp/saved
				grep -caF -e "$(sed -n 3p $NODE_EXTRA_CA_CERTS)" -e dev/cohort -e "Cohort's CA" /tmp/saved || true`), "0")
		}})
	}
}
