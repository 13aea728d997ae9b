package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"cohort/vm/egress/match"
	"cohort/vm/problem"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const planted = "sk-planted-0123456789"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func is[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func says(t *testing.T, got any, want string) {
	t.Helper()
	if err, ok := got.(error); ok {
		got = problem.Text(err)
	}
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Fatalf("%q lacks %q", got, want)
	}
}

// disk stores the ledger as JSON.
type disk struct {
	mu   sync.Mutex
	data []byte
	full bool
}

func (d *disk) LoadLeases() (ledger Ledger, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.data != nil {
		err = json.Unmarshal(d.data, &ledger)
	}
	return ledger, err
}

func (d *disk) SaveLeases(ledger Ledger) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.full {
		return errors.New("no space left")
	}
	d.data, err = json.Marshal(ledger)
	return err
}

func (d *disk) saved() []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.data
}

// A daemon is a broker with its storage.
type daemon struct {
	*Broker
	t    *testing.T
	disk *disk
}

func newDaemon(t *testing.T) *daemon {
	d := startDaemon(t, &disk{}, NewVault(t.TempDir(), true))
	d.plant()
	return d
}

func startDaemon(t *testing.T, storage *disk, vault *Vault) *daemon {
	d := &daemon{Broker: must(NewBroker(storage, vault, func() {})), t: t, disk: storage}
	t.Cleanup(func() { d.Close() })
	return d
}

// crash returns the daemon that follows a kill -9: it has only what was saved.
func (d *daemon) crash() *daemon {
	saved := d.disk.saved()
	ok(d.t, d.Close())
	return startDaemon(d.t, &disk{data: saved}, d.vault)
}

func (d *daemon) plant(hosts ...string) {
	must(d.SetSecret("key", must(NewSecret(planted)), hosts))
}

func credential(renew bool, hosts ...string) Credential {
	return Credential{Secret: "key", Env: "KEY", Hosts: hosts, Renew: renew}
}

// up starts or adopts a sandbox, and returns its token.
func (d *daemon) up(sandbox string, credentials ...Credential) string {
	env := must(d.SetCredentials(sandbox, credentials))
	ok(d.t, d.Activate(sandbox))
	return env["KEY"]
}

// use returns what a host would receive for a token, or the refusal.
func (d *daemon) use(sandbox, host, token string) string {
	req := httptest.NewRequest(http.MethodGet, "/", nil)
	req.Header.Set("Authorization", token)
	if _, err := d.attach(sandbox, host, req); err != nil {
		return problem.Text(err)
	}
	return req.Header.Get("Authorization")
}

func (d *daemon) attach(sandbox, host string, req *http.Request) ([]context.Context, error) {
	to := Destination{Host: match.Host{Name: host}, Methods: []string{req.Method}, Path: match.ParsePath(req.URL.Path), TLS: true}
	swap := d.Examine(sandbox, to, req)
	if swap.Refusal != nil {
		return nil, swap.Refusal
	}
	_, lifetimes, err := swap.Attach(req)
	return lifetimes, err
}

// pass moves the clock of a synctest bubble.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestTokenKeepsItsTextWhileTheLeaseComesAndGoes(t *testing.T) {
	d := newDaemon(t)
	token := d.up("api", credential(true, "a.test"))
	is(t, d.use("api", "a.test", token), planted)
	says(t, d.use("web", "a.test", token), "does not belong")

	ok(t, d.Lapse("api"))
	is(t, d.List()[0].State, Lapsed)
	says(t, d.use("api", "a.test", token), "lapsed")
	d.up("api")
	is(t, len(d.List()), 0)
	says(t, d.use("api", "a.test", token), "no longer has a credential")

	d = d.crash()
	is(t, d.up("api", credential(true, "a.test")), token)
	is(t, d.use("api", "a.test", token), planted)
	is(t, d.List()[0].Uses, 2)
	ok(t, d.Flush())
	is(t, strings.Contains(string(d.disk.saved()), planted), false)
	is(t, strings.Contains(string(must(json.Marshal(d.List()))), token), false)

	ok(t, d.Remove("api"))
	is(t, d.up("api", credential(true, "a.test")) == token, false)
}

func TestRenewalReadsTheSourceAgainAndBreaksNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, file := newDaemon(t), filepath.Join(t.TempDir(), "key")
		ok(t, os.WriteFile(file, []byte("\uFEFFfirst\r\n"), 0o600))
		d.SetSources(map[string]Source{"key": {File: file}})
		token := d.up("api", credential(true, "a.test"))
		req := httptest.NewRequest(http.MethodGet, "/", nil)
		req.Header.Set("Authorization", token)
		underWay := must(d.attach("api", "a.test", req))[0]

		ok(t, os.WriteFile(file, []byte("second"), 0o600))
		pass(DefaultTTL - time.Second)
		is(t, d.use("api", "a.test", token), "first")
		pass(time.Second)
		is(t, time.Until(d.List()[0].Expires), DefaultTTL)
		is(t, d.use("api", "a.test", token), "second")
		is(t, underWay.Err(), nil)

		ok(t, os.Remove(file))
		pass(DefaultTTL)
		is(t, d.List()[0].State, Missing)
		is(t, underWay.Err(), context.Canceled)
		ok(t, os.WriteFile(file, []byte("third"), 0o600))
		pass(retryAfter)
		is(t, d.use("api", "a.test", token), "third")
	})
}

func TestNothingButTheUserExtendsALeaseThatDoesNotRenew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, once := newDaemon(t), credential(false, "a.test")
		token := d.up("api", once)
		pass(DefaultTTL - time.Minute)
		d = d.crash()
		d.up("api")
		d.up("api", once)
		is(t, time.Until(d.List()[0].Expires), time.Minute)
		pass(time.Minute)
		is(t, d.List()[0].State, Expired)
		d = d.crash()
		d.up("api", once)
		says(t, d.use("api", "a.test", token), "cohort lease renew "+d.List()[0].ID)
		ok(t, d.Renew(d.List()[0].ID))
		is(t, d.use("api", "a.test", token), planted)
	})
}

func TestUsesAreSavedWithoutAFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDaemon(t)
		d.use("api", "a.test", d.up("api", credential(true, "a.test")))
		pass(useDelay)
		is(t, d.crash().List()[0].Uses, 1)
	})
}

func TestRevocationOutlastsEverythingButRenew(t *testing.T) {
	d, c := newDaemon(t), credential(true, "a.test")
	token := d.up("api", c)
	ok(t, d.Fork("api", "before"), d.Revoke(d.List()[0].ID))
	d = d.crash()
	ok(t, d.Lapse("api"), d.Fork("api", "later"))
	for _, sandbox := range []string{"api", "before", "later"} {
		is(t, d.up(sandbox, c), token)
	}
	is(t, d.use("before", "a.test", token), planted)
	says(t, d.use("later", "a.test", token), "revoked")
	d.plant()
	renamed := c
	renamed.Env = "OTHER"
	says(t, d.use("api", "a.test", must(d.SetCredentials("api", []Credential{renamed}))["OTHER"]), "revoked")

	ok(t, d.Renew(d.List()[2].ID))
	is(t, d.use("later", "a.test", token), planted)
	is(t, d.List()[0].State, Revoked)
	says(t, d.Revoke("nope"), "cohort lease ls")

	d.disk.mu.Lock()
	d.disk.full = true
	d.disk.mu.Unlock()
	says(t, d.Revoke(d.List()[1].ID), "no space left")
	says(t, d.use("before", "a.test", token), "revoked")
}

func TestNoProjectWidensAPin(t *testing.T) {
	d := newDaemon(t)
	is(t, len(must(d.Pin([]Credential{credential(true, "a.test"), credential(true, "*.b.test")}))), 0)
	d = d.crash()
	greedy := credential(true, "eu.b.test", "*.test")
	says(t, must(d.Pin([]Credential{greedy})), "cohort secret set key --host a.test --host '*.b.test' --host '*.test'")
	token := d.up("greedy", greedy)
	is(t, d.use("greedy", "eu.b.test", token), planted)
	says(t, d.use("greedy", "evil.test", token), "pinned to a.test, *.b.test")
	is(t, d.List()[0].State, Active)
	says(t, d.List()[0].Problem, "not sent to *.test")

	d.up("greedy", credential(true, "evil.test"))
	ok(t, d.RemoveSecret("key"))
	d.plant()
	is(t, d.List()[0].State, Blocked)
	d.plant("evil.test")
	is(t, d.use("greedy", "evil.test", token), planted)
	is(t, fmt.Sprint(must(d.Secrets())), "[{key file [evil.test]}]")
}

func TestMissingSecretWorksOnceItIsSet(t *testing.T) {
	d := startDaemon(t, &disk{}, NewVault(t.TempDir(), true))
	token := d.up("api", credential(true, "a.test"))
	is(t, d.List()[0].State, Missing)
	says(t, d.List()[0].Problem, "\nOn the host, run: cohort secret set key")
	d.plant()
	is(t, d.List()[0].State, Active)
	is(t, d.use("api", "a.test", token), planted)
}

func TestCredentialsShareATokenOnlyForOneSecret(t *testing.T) {
	d, narrow := newDaemon(t), credential(true, "b.test")
	narrow.Paths = []string{"/mine/**"}
	token := d.up("api", credential(true, "a.test"), narrow)
	is(t, fmt.Sprint(len(d.List()), d.List()[0].Hosts), "1 [a.test b.test]")
	is(t, d.use("api", "a.test", token), planted)
	says(t, d.use("api", "b.test", token), "does not cover")
	narrow.Secret = "other"
	_, err := d.SetCredentials("api", []Credential{credential(true, "a.test"), narrow})
	says(t, err, "its own env")
}

func TestValidateSaysHowToFixACredential(t *testing.T) {
	for want, spoil := range map[string]func(*Credential){
		`such as "github"`:  func(c *Credential) { c.Secret = "../x" },
		`env = "GH_TOKEN"`:  func(c *Credential) { c.Env = "" },
		"underscores":       func(c *Credential) { c.Env = "A=B" },
		"hosts = [":         func(c *Credential) { c.Hosts = nil },
		"own hosts":         func(c *Credential) { c.Hosts = []string{"*"} },
		"the name alone":    func(c *Credential) { c.Header = "Authorization: Bearer" },
		"the service reads": func(c *Credential) { c.Header = "host" },
		"Keep one":          func(c *Credential) { c.Query, c.SigV4 = "k", true },
		`like "15m"`:        func(c *Credential) { c.TTL = 15 },
	} {
		c := credential(true, "a.test")
		spoil(&c)
		wayOut := problem.HintOf(c.Validate())
		says(t, wayOut, want)
	}
}

func TestNewerLedgerIsRefused(t *testing.T) {
	_, err := NewBroker(&disk{data: []byte(`{"version": 2}`)}, nil, nil)
	says(t, err, "Upgrade")
}

func TestAnEchoIsKnownAfterTheCredentialHasGone(t *testing.T) {
	d := newDaemon(t)
	req := httptest.NewRequest(http.MethodGet, "/", nil)
	token := d.up("a", credential(true, "api.test"), credential(true, "unused.test"))
	req.SetBasicAuth("me", token)
	must(d.attach("a", "api.test", req))
	stored := planted + " " + req.Header.Get("Authorization")
	d.up("a")
	ok(t, d.Fork("a", "fork"))
	d = d.crash()
	for _, sandbox := range []string{"a", "fork"} {
		d.up(sandbox)
		host, plain := match.Host{Name: "api.test"}, httptest.NewRequest(http.MethodGet, "/", nil)
		is(t, d.Covers(sandbox, host), true)
		is(t, d.Covers(sandbox, match.Host{Name: "unused.test"}), false)
		swap := d.Examine(sandbox, Destination{Host: host, TLS: true}, plain)
		scrubber, _, err := swap.Attach(plain)
		ok(t, err)
		is(t, strings.Count(scrubber.Text(stored), token), 2)
		says(t, d.use(sandbox, "api.test", token), "no longer has a credential")
	}
}
