package lease

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"cohort/vm/problem"
)

func TestSecretNeverShows(t *testing.T) {
	secret := must(NewSecret(planted))
	var scrubber Scrubber
	scrubber.add(planted, "token")
	var shown bytes.Buffer
	for _, holder := range []any{secret, &secret, struct{ S Secret }{secret}, struct{ s Secret }{secret}, []Secret{secret}, scrubber} {
		for _, verb := range strings.Fields("%v %+v %#v %s %q %x %d") {
			fmt.Fprintf(&shown, verb, holder)
		}
		shown.Write(must(json.Marshal(holder)))
		slog.New(slog.NewTextHandler(&shown, nil)).Info("", "secret", holder)
	}
	says(t, &shown, redacted)
	for _, form := range []string{planted, fmt.Sprintf("%x", planted), fmt.Sprintf("%d", []byte(planted))} {
		is(t, strings.Contains(shown.String(), form), false)
	}
}

func TestBadSecretsAreRefusedWithoutBeingQuoted(t *testing.T) {
	for value, want := range map[string]string{
		" \r\n": "empty", planted + "\nX-Evil: 1": "line break", "s\x00k\x00": "UTF-8", strings.Repeat(planted, 1000): "16 KiB",
	} {
		_, err := NewSecret(value)
		says(t, err, want)
		is(t, strings.Contains(problem.Text(err), planted), false)
	}
}

func TestSources(t *testing.T) {
	t.Setenv("COHORT_TEST_KEY", planted)
	for _, source := range []Source{{Env: "COHORT_TEST_KEY"}, {Command: []string{"printenv", "COHORT_TEST_KEY"}}} {
		ok(t, source.Validate())
		is(t, must(source.read(t.Context())).reveal(), planted)
	}
	for want, source := range map[string]Source{
		"not set":       {Env: "COHORT_TEST_UNSET"},
		"no such file":  {File: "/no/such"},
		"longer than":   {File: "/dev/zero"},
		"not found":     {Command: []string{"no-such-program"}},
		"exit status 3": {Command: []string{"sh", "-c", "echo " + planted + " >&2; exit 3"}},
		"command yes":   {Command: []string{"yes"}},
	} {
		_, err := source.read(t.Context())
		says(t, err, want)
		is(t, strings.Contains(problem.Text(err), planted), false)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err := Source{Command: []string{"sleep", "1000"}}.read(ctx)
	says(t, err, "gave no secret")
	says(t, Source{Env: "A", File: "b"}.Validate(), "exactly one")
}

func TestSourceGoesBeforeTheVault(t *testing.T) {
	t.Setenv("COHORT_TEST_KEY", "from-variable")
	d := newDaemon(t)
	token := d.up("api", credential(true, "a.test"))
	d.SetSources(map[string]Source{"key": {Env: "COHORT_TEST_KEY"}})
	is(t, d.use("api", "a.test", token), "from-variable")
	_, err := d.SetSecret("key", must(NewSecret("unused")), nil)
	says(t, err, "comes from the variable COHORT_TEST_KEY")
	is(t, fmt.Sprint(must(d.SetSecret("key", Secret{}, []string{"a.test", "b.test"}))), "{key variable COHORT_TEST_KEY [a.test b.test]}")
	d.SetSources(nil)
	is(t, d.use("api", "a.test", token), planted)
}

// scrubInPieces checks that the cuts in a stream do not change what comes out.
func scrubInPieces(t *testing.T, text string, seed uint64) {
	var scrubber Scrubber
	for _, secret := range []string{"aab", "aabab", "bba"} {
		scrubber.add(secret, strings.ToUpper(secret))
	}
	random, stream := rand.New(rand.NewPCG(seed, 0)), scrubber.Stream()
	var got []byte
	for rest := []byte(text); len(rest) > 0; {
		n := 1 + random.IntN(min(len(rest), 6))
		got, rest = append(got, stream.Next(rest[:n], false)...), rest[n:]
		if sent := text[:len(text)-len(rest)]; strings.HasSuffix(sent, "\n") && len(got) != len(sent) {
			t.Fatalf("the line %q is held back", sent)
		}
	}
	is(t, string(append(got, stream.Next(nil, true)...)), strings.NewReplacer("aabab", "AABAB", "aab", "AAB", "bba", "BBA").Replace(text))
}

func TestScrubbingIgnoresHowAStreamIsCut(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for seed := range uint64(5000) {
		text := make([]byte, random.IntN(40))
		for i := range text {
			text[i] = "aaabbb\n"[random.IntN(7)]
		}
		scrubInPieces(t, string(text), seed)
	}
}

func FuzzScrub(f *testing.F) {
	f.Add("aaabab\nbbaab", uint64(1))
	f.Fuzz(scrubInPieces)
}

// FuzzSwap checks that a secret lands only where its credential says.
func FuzzSwap(f *testing.F) {
	f.Add("Bearer TOKEN", "key=TOKEN&q=TOKEN")
	f.Add("AWS4-HMAC-SHA256 Credential=TOKEN/20260101/r/s/aws4_request, SignedHeaders=host;x-other, Signature=0", "%zz")
	f.Add("basic  ====", "k%65y=TOKEN")
	f.Fuzz(func(t *testing.T, header, query string) {
		const token = tokenPrefix + "aaaaaaaaaaaaaaaaaaaaaaaaaa"
		header, query = strings.ReplaceAll(header, "TOKEN", token), strings.ReplaceAll(query, "TOKEN", token)
		for _, c := range []Credential{{}, {Query: "key"}, {SigV4: true}} {
			c.Secret, c.Env, c.Hosts = "key", "KEY", []string{"a.test"}
			req := &http.Request{URL: &url.URL{Host: "a.test", RawQuery: query}, Header: http.Header{"Authorization": {header}, "X-Other": {header}}}
			u := use{lease: &lease{Record: Record{Token: token}, sandbox: &sandbox{}}, credential: must(compileCredential(c))}
			_ = u.attach(req, must(NewSecret("id:"+planted)), new(Scrubber))
			is(t, req.Header.Get("X-Other"), header)
			if c.Query == "" {
				is(t, req.URL.RawQuery, query)
			} else {
				is(t, req.Header.Get("Authorization"), header)
			}
			if c.SigV4 && !strings.Contains(header, planted) {
				is(t, strings.Contains(req.Header.Get("Authorization"), planted), false)
			}
		}
	})
}
