package egress

import (
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"cohort/vm/lease"
)

// witness answers hello, and passes on each request that it gets.
func witness() (http.HandlerFunc, <-chan *http.Request) {
	seen := make(chan *http.Request, 64)
	return func(w http.ResponseWriter, req *http.Request) {
		copied := req.Clone(req.Context())
		copied.Body = io.NopCloser(strings.NewReader(string(must(io.ReadAll(req.Body)))))
		seen <- copied
		hello(w, req)
	}, seen
}

func basic(pair string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) }

func TestOneVerdictForEverySpellingAndBytesAsSent(t *testing.T) {
	r := newRig(t)
	handler, seen := witness()
	r.serveWeb(handler)
	r.set(Rules{
		Allow: []Rule{{Host: "a.test", Methods: []string{"get"}, Paths: []string{"/repos/acme/**"}}},
		Deny:  []Rule{{Host: "a.test", Paths: []string{"/repos/acme/keys/**"}}},
	})
	conn := tls.Client(r.open("a.test", 443), r.guestTLS("A.Test"))
	send := func(method, target, header string) reply {
		return raw(t, conn, method+" "+target+" HTTP/1.1\r\nHost: A.TEST.:443\r\n"+header+"\r\n")
	}
	for _, target := range []string{
		"/repos/acme", "/repos/%61cme/x?a=%7e;b&&", "//repos//acme/x", "/repos/./acme/y/../x?", "/repos/acme/a%2Fb", `/repos/acme/{"|é}`,
	} {
		equal(t, target, send("GET", target, "").text, "hello")
		got := <-seen
		equal(t, "as sent", got.Host+" "+got.RequestURI, "A.TEST.:443 "+target)
		equal(t, "added headers", len(got.Header), 0)
	}
	for _, target := range []string{
		"/repos/acme/keys", "/repos/acme/KEYS/1", "/repos/acme/%6beys/", "/repos/acme/x/../keys", "/repos/acme//keys", "/repos/acme/keys;v=1",
		"/repos/acme/x%2f..%2fkeys", `/repos/acme\keys`, "/repos/acme/x/%252e%252e/keys", "/repos/acme/keys#", "https://a.test/repos/acme/keys",
	} {
		r.denied(send("GET", target, ""), ReasonRule)
	}
	for _, target := range []string{"/repos/acme2", "/repos/acme/../evil", "/repos/acme/%2e%2e/evil", "/?/repos/acme/x"} {
		r.denied(send("GET", target, ""), ReasonRequest)
	}
	r.denied(send("DELETE", "/repos/acme/x", ""), ReasonRequest)
	r.denied(send("GET", "/repos/acme/x", "X-HTTP-Method-Override: delete\r\n"), ReasonRequest)
	r.denied(send("GET", "https://b.test/repos/acme/x", ""), ReasonMismatch)
	r.denied(send("CONNECT", "a.test:22", ""), ReasonProtocol)
	r.denied(send("GET", "x:/repos/acme/keys/://a.test//repos/acme/x", ""), ReasonProtocol)
	equal(t, "denied requests that arrived", len(seen), 0)
}

func TestOtherUpgradesAreNotOffered(t *testing.T) {
	r := newRig(t)
	handler, seen := witness()
	r.leased(handler)
	fetch(t, r.client(false), "GET http://api.test/", "Connection", "Upgrade, HTTP2-Settings", "Upgrade", "h2c", "HTTP2-Settings", "AA")
	got := <-seen
	equal(t, "upgrade", got.Header.Get("Upgrade")+got.Header.Get("HTTP2-Settings"), "")
}

func TestSwap(t *testing.T) {
	bothVersions(t, func(t *testing.T, r *rig, guest *http.Client) {
		handler, seen := witness()
		r.serveWeb(handler)
		r.allow(Rule{Host: "*.test"})
		hosts := []string{"api.test", "*.git.test"}
		token := r.lend(lease.Credential{Hosts: hosts})
		for sent, want := range map[string]string{
			"Bearer " + token: "Bearer " + secret, basic("me:" + token): basic("me:" + secret), basic(token + ":"): basic(secret + ":"), "Bearer": "Bearer",
		} {
			for _, host := range []string{"api.test", "eu.git.test"} {
				do(t, guest, request("POST https://"+host+"/"+token+"?k="+token, strings.NewReader(token), "Authorization", sent, "X-Note", token))
				got := <-seen
				equal(t, "header", got.Header.Get("Authorization"), want)
				equal(t, "everywhere else", got.RequestURI+got.Header.Get("X-Note")+string(must(io.ReadAll(got.Body))), "/"+token+"?k="+token+token+token)
			}
		}
		held := r.broker.List()[0]
		equal(t, "uses", held.Uses, 6)
		equal(t, "logged uses", total(r.decisions(8), func(d Decision) bool { return d.Lease == held.ID }), 6)

		r.lend(lease.Credential{Hosts: hosts, Header: "x-api-key"})
		fetch(t, guest, "GET https://api.test/", "X-Api-Key", token)
		equal(t, "named header", (<-seen).Header.Get("X-Api-Key"), secret)
		r.lend(lease.Credential{Hosts: hosts, Query: "key"})
		fetch(t, guest, "GET https://api.test/?z=%7e&key="+token+"&q="+token)
		equal(t, "query", (<-seen).URL.RawQuery, "z=%7e&key=sk-planted%2F0123456789%2Babcdef&q="+token)

		if logged := string(must(json.Marshal(r.decisions(10)))); strings.Contains(logged, token) || strings.Contains(logged, "planted") {
			t.Fatalf("the log has the token or the secret: %s", logged)
		}
	})
}

func TestTokenIsRefusedWhereItDoesNotBelong(t *testing.T) {
	bothVersions(t, func(t *testing.T, r *rig, guest *http.Client) {
		r.serveWeb(hello)
		r.allow(Rule{Host: "api.test"}, Rule{Host: "other.test"}, Rule{Host: "read.test", Methods: []string{"GET"}})
		credential := lease.Credential{Secret: "key", Env: "KEY", Hosts: []string{"api.test"}, Paths: []string{"/mine/**"}}
		token := r.lend(credential)
		foreign := must(r.broker.SetCredentials("web", []lease.Credential{credential}))["KEY"]
		for _, c := range []struct {
			line, value string
			reason      Reason
		}{
			{"GET https://read.test/", token, ReasonLeak},
			{"GET https://read.test/", basic("me:" + token), ReasonLeak},
			{"GET https://read.test/?k=" + token, "", ReasonLeak},
			{"GET http://other.test/", token, ReasonLeak},
			{"GET https://denied.test/", token, ReasonLeak},
			{"GET http://api.test/mine", token, ReasonLease},
			{"TRACE https://api.test/mine", token, ReasonLease},
			{"GET https://api.test/mine/../theirs", token, ReasonLease},
			{"GET https://api.test/mine", foreign, ReasonLease},
		} {
			d := r.denied(fetch(t, guest, c.line, "Authorization", c.value), c.reason)
			equal(t, c.line+" leak", d.Leak, c.reason == ReasonLeak)
		}
		equal(t, "arrived", r.arrived.Load(), 0)
		equal(t, "uses", r.broker.List()[0].Uses, 0)
	})
}

func TestHostHeaderCannotBorrowAnotherHostsLease(t *testing.T) {
	bothVersions(t, func(t *testing.T, r *rig, guest *http.Client) {
		r.serveWeb(hello)
		r.allow(Rule{Host: "*.test"})
		req := request("GET https://a.test/", nil, "Authorization", r.lend(lease.Credential{Hosts: []string{"a.test", "b.test"}}))
		req.Host = "b.test"
		r.denied(do(t, guest, req), ReasonMismatch)
		equal(t, "arrived", r.arrived.Load(), 0)
	})
}

func TestSecretGoesOnlyOverVerifiedTLS(t *testing.T) {
	r := newRig(t)
	impostor := r.listenAt(443)
	r.internet = newRig(t).internet
	r.serveOn(tls.NewListener(impostor, r.serverTLS()), hello)
	r.allow(Rule{Host: "api.test"})
	got := fetch(t, r.client(false), "GET https://api.test/", "Authorization", r.lend(lease.Credential{Hosts: []string{"api.test"}}))
	equal(t, "status", got.StatusCode, http.StatusBadGateway)
	contains(t, got.text, "certificate", "SSL_CERT_FILE")
	equal(t, "arrived", r.arrived.Load(), 0)
}

func TestRedirectCarriesNoSecret(t *testing.T) {
	r := newRig(t)
	token := r.leased(func(w http.ResponseWriter, req *http.Request) {
		if req.Host == "api.test" {
			http.Redirect(w, req, "https://cdn.test/"+req.Header.Get("Authorization"), http.StatusFound)
			return
		}
		_, _ = io.WriteString(w, req.RequestURI+req.Header.Get("Authorization"))
	})
	r.allow(Rule{Host: "*.test"})
	r.denied(fetch(t, r.client(true), "GET https://api.test/", "Authorization", token), ReasonLeak) // what it has is the token
	equal(t, "arrived", r.arrived.Load(), 1)
}

func TestEndOfALeaseReachesOpenConnections(t *testing.T) {
	for cause, end := range map[string]func(*rig){
		"revoked": func(r *rig) { check(r.t, r.broker.Revoke(r.broker.List()[0].ID)) },
		"lapsed":  func(r *rig) { check(r.t, r.broker.Lapse("api")) },
		"not set": func(r *rig) { check(r.t, r.broker.RemoveSecret("key")) },
		"expired": func(r *rig) { r.lend(lease.Credential{Hosts: []string{"api.test"}, TTL: time.Second}) },
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			token, guest := r.leased(endless), r.client(true)
			resp := must(guest.Do(request("GET https://api.test/", nil, "Authorization", token)))
			defer resp.Body.Close()
			expect(t, resp.Body, "data: 1\n\n")
			end(r)
			expectBreak(t, resp.Body)
			got := fetch(t, guest, "GET https://api.test/", "Authorization", token)
			equal(t, "lease", r.denied(got, ReasonLease).Lease, r.broker.List()[0].ID)
			contains(t, got.text, cause, "run: cohort ")
			equal(t, "arrived", r.arrived.Load(), 1)
		})
	}
}

func TestHeldRequestGetsNoSecretThatItsCredentialHasLost(t *testing.T) {
	r := newRig(t)
	token := r.leased(hello)
	r.set(Rules{Ask: true})
	r.approvals.SetAttended(true)
	conn := tls.Client(r.open("api.test", 443), r.guestTLS("api.test"))
	say(t, conn, "DELETE / HTTP/1.1\r\nHost: api.test\r\nAuthorization: "+token+"\r\n\r\n")
	eventually(t, "it is held", func() bool { return len(r.approvals.Questions()) == 1 })
	r.lend(lease.Credential{Hosts: []string{"api.test"}, Methods: []string{"GET"}})
	r.allow(Rule{Host: "api.test"})
	r.denied(raw(t, conn, ""), ReasonLease)
	equal(t, "arrived", r.arrived.Load(), 0)
}

func TestLeaseThatEndsWhileABodyIsHeldSignsNothing(t *testing.T) {
	r := newRig(t)
	r.serveWeb(hello)
	r.allow(Rule{Host: "aws.test"})
	token := r.lendValue(lease.Credential{Hosts: []string{"aws.test"}, SigV4: true}, "AKIDREAL:key")
	req := request("POST https://aws.test/", nil)
	sign(req, "", aws.Credentials{AccessKeyID: token, SecretAccessKey: "placeholder"}, "sts", time.Now())
	conn := tls.Client(r.open("aws.test", 443), r.guestTLS("aws.test"))
	say(t, conn, "POST / HTTP/1.1\r\nHost: aws.test\r\nExpect: 100-continue\r\nContent-Length: 1\r\nAuthorization: "+req.Header.Get("Authorization")+"\r\n\r\n")
	expect(t, conn, "HTTP/1.1 100 Continue\r\n\r\n") // the gateway is reading the body
	check(t, r.broker.Revoke(r.broker.List()[0].ID))
	r.denied(raw(t, conn, "x"), ReasonLease)
	equal(t, "arrived", r.arrived.Load(), 0)
}

func TestNewCredentialClosesTheTunnelThatWouldMissIt(t *testing.T) {
	r := newRig(t)
	r.serveWeb(hello)
	r.allow(Rule{Host: "api.test", Unread: true})
	conn := tls.Client(r.open("api.test", 443), r.guestTLS("api.test"))
	raw(t, conn, "GET / HTTP/1.1\r\nHost: api.test\r\n\r\n")
	r.lend(lease.Credential{Hosts: []string{"api.test"}})
	r.allow(Rule{Host: "api.test", Unread: true})
	expectBreak(t, conn)
}

func sign(req *http.Request, body string, keys aws.Credentials, service string, at time.Time) {
	sum := sha256.Sum256([]byte(body))
	hash := hex.EncodeToString(sum[:])
	if service == "s3" {
		req.Header.Set("X-Amz-Content-Sha256", hash)
	}
	err := v4.NewSigner().SignHTTP(req.Context(), keys, req, hash, service, "eu-west-1", at, func(o *v4.SignerOptions) {
		o.DisableURIPathEscaping = service == "s3"
	})
	if err != nil {
		panic(err)
	}
}

func TestSigV4IsSignedAgain(t *testing.T) {
	bothVersions(t, func(t *testing.T, r *rig, guest *http.Client) {
		handler, seen := witness()
		r.serveWeb(handler)
		r.allow(Rule{Host: "*.aws.test"})
		token := r.lendValue(lease.Credential{Hosts: []string{"*.aws.test"}, SigV4: true},
			"{\n\"Version\": 1, \"AccessKeyId\": \"AKIDREAL\",\n\"SecretAccessKey\": \"real/key\", \"SessionToken\": \"session\"}\n")
		signed := func(service, body string) *http.Request {
			req := request("PUT https://"+service+".aws.test/a%20b/c%3Ad?z=1&a=x%20y", strings.NewReader(body), "X-Amz-Meta", "m")
			sign(req, body, aws.Credentials{AccessKeyID: token, SecretAccessKey: "placeholder"}, service, time.Now().Add(-time.Hour))
			return req
		}
		for service, body := range map[string]string{"s3": "object", "sts": "", "bedrock": strings.Repeat("x", 1<<20)} {
			equal(t, service, do(t, guest, signed(service, body)).text, "hello")
			got := <-seen
			at := must(time.Parse("20060102T150405Z", got.Header.Get("X-Amz-Date")))
			equal(t, "signed by the host's clock", time.Since(at) < 30*time.Minute, true)
			want := request("PUT https://"+got.Host+got.RequestURI, strings.NewReader(body), "X-Amz-Meta", got.Header.Get("X-Amz-Meta"))
			sign(want, string(must(io.ReadAll(got.Body))), aws.Credentials{AccessKeyID: "AKIDREAL", SecretAccessKey: "real/key", SessionToken: "session"}, service, at)
			for _, name := range []string{"Authorization", "X-Amz-Security-Token"} {
				equal(t, name, got.Header.Get(name), want.Header.Get(name))
			}
		}
		contains(t, r.denied(do(t, guest, signed("sts", strings.Repeat("x", 16<<20+1))), ReasonLease).Detail, "over 16 MiB")
		chunked := signed("s3", "")
		chunked.Header.Set("X-Amz-Content-Sha256", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD")
		contains(t, r.denied(do(t, guest, chunked), ReasonLease).Detail, "chunk by chunk")
		contains(t, r.denied(fetch(t, guest, "GET https://s3.aws.test/", "Authorization", fmt.Sprint("Bearer ", token)), ReasonLease).Detail, "not signed")
	})
}

// Bodies that wait unread would use up the window that all streams of a connection share.
func TestManyLargeBodiesAreSignedOnOneConnection(t *testing.T) {
	r := newRig(t)
	r.serveWeb(func(w http.ResponseWriter, req *http.Request) {
		size, _ := io.Copy(io.Discard, req.Body)
		fmt.Fprint(w, size)
	})
	r.allow(Rule{Host: "aws.test"})
	token, guest := r.lendValue(lease.Credential{Hosts: []string{"aws.test"}, SigV4: true}, "AKIDREAL:key"), r.client(true)
	fetch(t, guest, "GET https://aws.test/") // opens the connection
	body := strings.Repeat("x", 1<<20)
	var sending sync.WaitGroup
	for range 24 {
		req := request("POST https://aws.test/", strings.NewReader(body))
		sign(req, body, aws.Credentials{AccessKeyID: token, SecretAccessKey: "placeholder"}, "sts", time.Now())
		sending.Go(func() {
			resp, err := guest.Do(req)
			if err != nil {
				t.Error(err)
				return
			}
			defer resp.Body.Close()
			if got, err := io.ReadAll(resp.Body); string(got) != fmt.Sprint(len(body)) {
				t.Errorf("got %q, %v", got, err)
			}
		})
	}
	sending.Wait()
}
