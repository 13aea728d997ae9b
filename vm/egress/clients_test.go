package egress

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cohort/vm/egress/match"
	"cohort/vm/lease"
	"cohort/vm/problem"
)

// shell returns a function that runs scripts in a clean environment, where $CA
// is the sandbox's authority.
func (r *rig) shell(env map[string]string) func(script string) (string, error) {
	home := r.t.TempDir()
	check(r.t, os.WriteFile(filepath.Join(home, "ca.pem"), r.config.Authority.PEM(), 0o600))
	return func(script string) (string, error) {
		ctx, cancel := context.WithTimeout(r.t.Context(), patience)
		defer cancel()
		cmd := exec.CommandContext(ctx, "sh", "-ec", script)
		cmd.WaitDelay = time.Second // its children may hold the output open
		cmd.Dir, cmd.Env = home, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "CA=" + home + "/ca.pem"}
		for name, value := range env {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
}

func TestCurlAndStrictOpenSSL(t *testing.T) {
	r := newRig(t)
	token := r.leased(func(w http.ResponseWriter, req *http.Request) {
		_, password, _ := req.BasicAuth()
		fmt.Fprint(w, password == secret)
	})
	run := r.shell(map[string]string{"KEY": token, "API": r.forward("api.test", 443), "NO": r.forward("no.test", 443)})
	for script, want := range map[string]string{
		`curl -sS --cacert $CA --connect-to ::$API -u me:$KEY --http1.1 https://api.test/`: "true",
		`curl -sS --cacert $CA --connect-to ::$API -u me:$KEY https://api.test/`:           "true",
		`curl -sS --cacert $CA --connect-to ::$NO https://no.test/`:                        "cohort egress allow api no.test",
		// OpenSSL fails on an end with no close_notify, and apt with it.
		`printf 'GET / HTTP/1.1\r\nHost: no.test\r\n\r\n' | openssl s_client -quiet -connect $NO -servername no.test -CAfile $CA`:                         "403 Forbidden",
		`printf 'GET / HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n\r\n' | openssl s_client -quiet -connect $API -servername api.test -CAfile $CA`: "200 OK",
		// Python 3.13 turns on these checks of OpenSSL's.
		`openssl s_client -connect $API -servername api.test -verify_hostname api.test -CAfile $CA -x509_strict -verify_return_error </dev/null`: "Verification: OK",
	} {
		output, err := run(script)
		if err != nil || !strings.Contains(output, want) {
			t.Errorf("%s: %v\n%s", script, err, output)
		}
	}
}

func TestGitPushesAndClonesThroughALease(t *testing.T) {
	r := newRig(t)
	root := t.TempDir()
	backend := &cgi.Handler{Path: must(exec.LookPath("git")), Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=me"}}
	var chunked atomic.Bool
	r.serveWeb(func(w http.ResponseWriter, req *http.Request) {
		if _, password, _ := req.BasicAuth(); password != secret {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if req.ContentLength < 0 {
			chunked.Store(true)
		}
		req.TransferEncoding = nil // cgi refuses it, though git reads to the end
		backend.ServeHTTP(w, req)
	})
	run := r.shell(map[string]string{
		"KEY":  r.lend(lease.Credential{Hosts: []string{"git.test"}, Paths: []string{"/api.git/**"}}),
		"ROOT": root,
		// Over HTTP/2, a git on libcurl 7.88 has been seen to stop sending in mid-push.
		// The end-to-end tests push that way, with the guest's newer one.
		"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "http.version", "GIT_CONFIG_VALUE_0": "HTTP/1.1",
		// There is no guest to capture git's connections, so a CONNECT does that.
		"https_proxy": "http://" + r.connectProxy("git.test", 443),
	})
	r.allow(Rule{Host: "git.test"})
	check(t, os.WriteFile(filepath.Join(root, "big"), noise(3<<20), 0o600))
	output, err := run(`export GIT_SSL_CAINFO=$CA
		git init -qb main --bare $ROOT/api.git; git init -qb main one; cp $ROOT/big one; git -C one add big
		git -C one -c user.name=a -c user.email=a@example.com commit -qm big
		git -C one push -q https://me:$KEY@git.test/api.git main
		git clone -q https://me:$KEY@git.test/api.git two; cmp two/big $ROOT/big`)
	if err != nil || !chunked.Load() {
		t.Fatalf("%v, chunked %v\n%s", err, chunked.Load(), output)
	}

	r.allow(Rule{Host: "git.test", Methods: []string{"GET"}}, Rule{Host: "git.test", Methods: []string{"POST"}, Paths: []string{"**/git-upload-pack"}})
	output, _ = run(`export GIT_SSL_CAINFO=$CA; git clone -q https://me:$KEY@git.test/api.git three; echo cloned; git -C three push origin main:other`)
	contains(t, output, "cloned", "403")
	equal(t, "denied", r.last().Path, "/api.git/git-receive-pack")

	r.set(Rules{
		Allow: []Rule{{Host: "git.test", Refs: []string{"cohort/**", "refs/tags/try-*"}}, {Host: "*.test"}},
		Deny:  []Rule{{Host: "git.test", Refs: []string{"cohort/release"}}},
	})
	output, err = run(`export GIT_SSL_CAINFO=$CA; git clone -q https://me:$KEY@git.test/api.git four; cd four
		git config user.name a; git config user.email a@example.com; git config gpg.format ssh; git config user.signingKey ~/key
		ssh-keygen -qN '' -t ed25519 -f ~/key; git -C $ROOT/api.git config receive.certNonceSeed seed
		git -C $ROOT/api.git config receive.advertisePushOptions true
		head -c 2000000 /dev/urandom >new; git add new; git commit -qm new
		for refused in main 'main:cohort/b main' main:refs/tags/v1 main:cohort/release '--signed main' '-o merge main:cohort/b'; do
			git push origin $refused && exit 1
		done
		git push -q origin main:cohort/a/b main:refs/tags/try-1
		git push -q --signed origin main:cohort/signed
		git push origin :cohort/a/b && exit 1
		git -C $ROOT/api.git for-each-ref --format='%(refname)=%(subject)' | xargs`)
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	contains(t, output, "remote: Cohort denied POST git.test:443/api.git/git-receive-pack (push refs/heads/main)", "remote: Push to refs/heads/cohort/**",
		"[remote rejected] main -> main (denied by Cohort)", "lets no push delete",
		"\nrefs/heads/cohort/a/b=new refs/heads/cohort/signed=new refs/heads/main=big refs/tags/try-1=new\n")
	command := fmt.Sprintf("0066%040d %040d refs/heads/main\n0000", 1, 2)
	r.denied(post(t, r.client(true), "https://git.test/api.git/GIT-RECEIVE-PACK/", gzipped(command), "Content-Encoding", "gzip"), ReasonRef)
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return data
}

func (r *rig) connectProxy(host string, port int) string {
	listener := listen(r.t)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
		r.Serve(r.t.Context(), stream{conn.(*net.TCPConn)}, host, port)
	})}
	go func() { _ = server.Serve(listener) }()
	r.t.Cleanup(func() { server.Close() })
	return listener.Addr().String()
}

func TestAuthority(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "ca.pem")
	first, again := must(OpenAuthority(path)), must(OpenAuthority(path))
	equal(t, "mode", must(os.Stat(path)).Mode(), 0o600)
	equal(t, "the guest gets no key", bytes.Contains(first.PEM(), []byte("PRIVATE")), false)
	now := time.Now()
	for _, name := range []string{"a.test", "192.0.2.1", strings.Repeat("long.", 40) + "test"} {
		for _, at := range []time.Time{now, now.AddDate(2, 0, 0)} {
			leaf := must(x509.ParseCertificate(must(again.certify(must(match.ParseHost(name)), at)).Certificate[0]))
			for _, guestClock := range []time.Time{at, at.AddDate(0, -1, 0), at.AddDate(0, 1, 0)} {
				must(leaf.Verify(x509.VerifyOptions{DNSName: name, Roots: trusting(first), CurrentTime: guestClock}))
			}
		}
	}
	for n := range maxLeaves + 10 {
		must(first.certify(match.Host{Name: strconv.Itoa(n) + ".test"}, now))
	}
	equal(t, "cached", len(first.leaves), maxLeaves)

	check(t, os.WriteFile(path, first.PEM(), 0o600))
	_, err := OpenAuthority(path)
	contains(t, problem.Text(err), "damaged", path)
}
