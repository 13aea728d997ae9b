package egress

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"cohort/vm/egress/match"
	"cohort/vm/problem"
)

func TestValidateSaysHowToFixARule(t *testing.T) {
	for wayOut, rule := range map[string]Rule{
		`"example.com"`:        {Host: "https://example.com/v1"},
		`ports = [8443]`:       {Host: "example.com:8443"},
		`paths = ["/v1"]`:      {Host: "example.com/v1"},
		`"*.example.com"`:      {Host: "api.*.com"},
		`a CIDR`:               {Host: "10.0.0.0/33"},
		`Write a name`:         {},
		`1 to 65535`:           {Host: "a.test", Ports: []int{70000}},
		`["GET", "POST"]`:      {Host: "a.test", Methods: []string{"GET, POST"}},
		`"/repos/**"`:          {Host: "a.test", Paths: []string{"repos/**"}},
		`"/info/refs"`:         {Host: "a.test", Paths: []string{"/info/refs?service=x"}},
		`* within a segment`:   {Host: "a.test", Paths: []string{"/a["}},
		`like "127.0.0.1:8443`: {Host: "a.test", Via: "localhost"},
	} {
		got := problem.HintOf(rule.Validate())
		contains(t, got, wayOut)
	}
	_, err := Compile(Rules{Deny: []Rule{{Host: "a b", Source: "cohort.toml:7"}}})
	contains(t, problem.Text(err), "cohort.toml:7: ")
}

func TestCheck(t *testing.T) {
	policy := must(Compile(Rules{
		Allow: []Rule{
			{Host: "*.example.com"}, {Host: "db.test", Ports: []int{5432}},
			{Host: "git.test", Methods: []string{"GET"}}, {Host: "git.test", Methods: []string{"POST"}, Paths: []string{"**/git-upload-pack"}},
		},
		Deny: []Rule{{Host: "gist.example.com"}},
	}))
	for line, want := range map[string]string{
		" a.b.example.com":                             "allow rule",
		" https://example.com":                         "deny unlisted",
		" https://user@GIST.example.com.:8443/x?y":     "deny rule",
		" a.example.com:22":                            "deny port",
		" postgres://db.test/app":                      "allow rule",
		" tcp://git.test:443":                          "deny request",
		"post https://git.test/a.git/git-upload-pack":  "allow rule",
		"POST https://git.test/a.git/git-receive-pack": "deny request",
	} {
		method, address, _ := strings.Cut(line, " ")
		d := must(policy.Check("api", method, address, time.Now()))
		equal(t, line, fmt.Sprint(d.Verdict, " ", d.Reason), want)
	}
	contains(t, must(policy.Check("api", "", "ssh://b.test", time.Now())).Explain(), "cohort egress allow api b.test:22\n")
	for _, bad := range []string{"", "https://", "tcp://a.test", "a.test:99999"} {
		_, err := policy.Check("api", "", bad, time.Now())
		contains(t, problem.Text(err), "\nWrite it like")
	}
}

func TestDecisionAlwaysHasItsJSONFields(t *testing.T) {
	for _, field := range strings.Fields("time sandbox verdict host port method path rule lease reason count leak") {
		contains(t, string(must(json.Marshal(Decision{}))), `"`+field+`":`)
	}
}

func TestRuleThatSaysHowToReachAHostWins(t *testing.T) {
	policy := must(Compile(Rules{Allow: []Rule{{Host: "a.test"}, {Host: "a.test", Via: "127.0.0.1:1"}, {Host: "*.test", Via: "127.0.0.1:2"}}}))
	equal(t, "rule", policy.Decide(Request{Host: "a.test", Port: 443}, time.Now()).Rule, "a.test via 127.0.0.1:1")
}

// TestIndexAgreesWithReadingEveryRule compares the policy with its definition:
// some allow matches, and no deny does.
func TestIndexAgreesWithReadingEveryRule(t *testing.T) {
	random, now := rand.New(rand.NewPCG(3, 4)), time.Now()
	pick := func(words string) string {
		choices := strings.Fields(words)
		return choices[random.IntN(len(choices))]
	}
	someRules := func(most int) (rules []Rule) {
		for range random.IntN(most) {
			rule := Rule{
				Host:    pick("* *.test *.a.test a.test b.a.test ba.test 203.0.113.0/24 203.0.113.7 2001:db8::/32"),
				Ports:   [][]int{nil, nil, {22}, {443, 22}}[random.IntN(4)],
				Methods: [][]string{nil, nil, {"GET"}, {"POST", "PUT"}}[random.IntN(4)],
				Expires: []time.Time{{}, {}, now, now.Add(time.Hour)}[random.IntN(4)],
			}
			for range random.IntN(3) {
				rule.Paths = append(rule.Paths, pick("/ /** /a /a/** /A/* /a/b /a/b* /{a,b}/c **/c"))
			}
			rules = append(rules, rule)
		}
		return rules
	}
	allowed := 0
	for range 1000 {
		rules := Rules{Allow: someRules(12), Deny: someRules(3)}
		policy := must(Compile(rules))
		for range 20 {
			req := Request{
				Host: pick("test a.test A.TEST. b.a.test c.b.a.test ba.test 203.0.113.7 203.0.113.8 2001:db8::1"), Port: []int{22, 80, 443}[random.IntN(3)],
				Method: []string{"", "GET", "post"}[random.IntN(3)], Path: pick("/ /a /a/ /A/b /a/b /a/bc /a/c /b/c /a/b/c /x/..%2fa"),
			}
			want := slices.ContainsFunc(rules.Allow, matches(req, now, []int{80, 443}, match.Scope.Permits)) &&
				!slices.ContainsFunc(rules.Deny, matches(req, now, []int{req.Port}, match.Scope.Forbids))
			if got := policy.Decide(req, now); (got.Verdict == Allow) != want {
				t.Fatalf("%+v under %+v: got %+v", req, rules, got)
			}
			if want {
				allowed++
			}
		}
	}
	equal(t, "both verdicts were tried often", allowed > 2000 && allowed < 18000, true)
}

func matches(req Request, now time.Time, defaultPorts []int, test scopeTest) func(Rule) bool {
	return func(rule Rule) bool {
		if rule.Ports == nil {
			rule.Ports = defaultPorts
		}
		scope := must(match.ParseScope(rule.Methods, rule.Paths))
		return must(match.ParseHostPattern(rule.Host)).Matches(must(match.ParseHost(req.Host))) &&
			slices.Contains(rule.Ports, req.Port) && (rule.Expires.IsZero() || rule.Expires.After(now)) &&
			(!scope.Narrow() || req.Method != "" && test(scope, strings.ToUpper(req.Method), match.ParsePath(req.Path)))
	}
}
