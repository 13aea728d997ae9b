package match

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestHostSpellings(t *testing.T) {
	for want, spellings := range map[string][]string{
		"a.example.com":      {"A.Example.COM", "a.example.com.", "ａ。example.com"},
		"xn--bcher-kva.test": {"Bücher.test", "XN--BCHER-KVA.test."},
		"192.0.2.1":          {"192.0.2.1.", "::ffff:192.0.2.1", "[::FFFF:c000:201]"},
		"2001:db8::1":        {"[2001:DB8:0::1]"},
		"_srv.1.test":        {"_srv.1.test"},
	} {
		for _, spelling := range spellings {
			if host, err := ParseHost(spelling); err != nil || host.Name != want {
				t.Errorf("%q: got %q, %v; want %q", spelling, host.Name, err, want)
			}
		}
	}
	for _, bad := range []string{"", ".", "a..test", "a.test..", "127.1", "0177.0.0.1", "0x7f000001", "fe80::1%eth0", "a.test:80", "a\x00.test", "--help", "*.test"} {
		if host, err := ParseHost(bad); err == nil {
			t.Errorf("%q was read as %q", bad, host.Name)
		}
	}
}

func TestPatternsCover(t *testing.T) {
	patterns := []string{"*", "*.example.com", "*.a.example.com", "a.example.com", "example.com", "badexample.com", "10.0.0.0/8", "10.1.0.0/16", "10.1.2.3"}
	narrower := map[string][]string{
		"*":             patterns,
		"*.example.com": {"*.a.example.com", "a.example.com"},
		"10.0.0.0/8":    {"10.1.0.0/16", "10.1.2.3"},
		"10.1.0.0/16":   {"10.1.2.3"},
	}
	for _, outer := range patterns {
		for _, inner := range patterns {
			a, _ := ParseHostPattern(outer)
			b, _ := ParseHostPattern(inner)
			want := outer == inner || slices.Contains(narrower[outer], inner)
			if a.Covers(b) != want {
				t.Errorf("%s covers %s: want %v", outer, inner, want)
			}
			if host, err := ParseHost(inner); err == nil && a.Matches(host) != want {
				t.Errorf("%s matches %s: want %v", outer, inner, want)
			}
		}
	}
}

func TestPathPatterns(t *testing.T) {
	for _, c := range []struct {
		pattern, path   string
		permit, forbids bool
	}{
		{"**/git-upload-pack", "/acme/api.git/git-upload-pack", true, true},
		{"**/git-upload-pack", "/acme/api.git/git-receive-pack", false, false},
		{"**/git-upload-pack", "/a/git-receive-pack#/git-upload-pack", false, true},
		{"/a/**", "/a", true, true},
		{"/a/**", "/ab", false, false},
		{"/a/**", "/A/b", false, true},
		{"/a/*", "/a/b/c", false, false},
		{"/a/", "/a", true, true},
		{"/**", "/", true, true},
		{"/@scope/**", "/@scope%2fname", true, true},
		{"/a%20b", "/a%20b", true, true},
		{"/a/**", "/b/..%2fa/x", false, true},
		{"/a/**", "/b/..;/a/x", false, true},
		{"/a/**", "/a//../x", false, true},
		{"/a/**", "/a/x%00", false, true},
	} {
		scope, err := ParseScope(nil, []string{c.pattern})
		if p := ParsePath(c.path); err != nil || scope.Permits("GET", p) != c.permit || scope.Forbids("GET", p) != c.forbids {
			t.Errorf("%+v: got %+v, %v", c, p, err)
		}
	}
}

func TestEverySpellingOfAPathHasOneForm(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		var want, spelled string
		for range 1 + random.IntN(4) {
			segment := []string{"a", "Repo.git", "x-1", "é", "a b", "..."}[random.IntN(6)]
			want += "/" + segment
			spelled += []string{"/", "/./", "/%2E/", "/up/../", "/up/%2e%2E/"}[random.IntN(5)]
			for _, c := range []byte(segment) {
				if random.IntN(3) == 0 {
					spelled += fmt.Sprintf([]string{"%%%02x", "%%%02X"}[random.IntN(2)], c)
				} else {
					spelled += string([]byte{c})
				}
			}
		}
		if got := ParsePath(spelled + []string{"", "/", "/."}[random.IntN(3)]); got != (Path{Clean: want}) {
			t.Fatalf("%q: got %+v, want %q", spelled, got, want)
		}
	}
}

func FuzzParseHost(f *testing.F) {
	for _, seed := range []string{"a.test.", "[::1]", "bücher.test", "0x7f.1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		host, err := ParseHost(text)
		if err != nil {
			return
		}
		if again, err := ParseHost(host.Name); err != nil || again != host || strings.Trim(host.Name, "abcdefghijklmnopqrstuvwxyz0123456789-_.:") != "" {
			t.Fatalf("%q gave %+v, then %+v, %v", text, host, again, err)
		}
	})
}

func FuzzParsePath(f *testing.F) {
	for _, seed := range []string{"/a/../b", "/a%2f..", `/a\b;c/`, "/a/%252e%252e"} {
		f.Add(seed)
	}
	scope, _ := ParseScope(nil, []string{"/a/**"})
	f.Fuzz(func(t *testing.T, sent string) {
		p := ParsePath(sent)
		if scope.Permits("GET", p) && (!scope.Forbids("GET", p) || !strings.HasPrefix(p.Clean+"/", "/a/") || climbs(p.Clean)) {
			t.Fatalf("%q is permitted as %+v", sent, p)
		}
	})
}
