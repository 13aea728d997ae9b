package config

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"cohort/session/config/preset"
	"cohort/vm/egress"
)

// manifest learns only the presets that text names.
func manifest(t *testing.T, text string) Manifest {
	t.Helper()
	p := parse(t, text)
	return Manifest{text: []byte(text), project: p, presets: must(preset.Learner{}.Learn(t.Context(), p.Egress.Presets, nil))}
}

func summary(c Change) string {
	marks := map[[2]bool]string{{true, false}: " host", {false, true}: " unasked"}
	return fmt.Sprintf("%s%s: %s", c.Kind, marks[[2]bool{c.HostAccess, c.Unasked}], c.Text)
}

func TestChanges(t *testing.T) {
	openAI := must(preset.Learner{}.Learn(t.Context(), []string{"openai"}, nil))["openai"].Allow
	inference, lists := canonical(openAI[0]).String()+" (preset openai)", canonical(openAI[1]).String()+" (preset openai)"
	const wildPrivate = "[[egress.allow]]\nhost = '*.test'\nprivate = true\n"
	for _, c := range []struct{ before, after, want string }{
		{"", allow, "widens: allow a.test"},
		{allow, "", "narrows unasked: no longer allow a.test"},
		{"", deny, "narrows unasked: deny a.test"},
		{deny, "", "widens: no longer deny a.test"},
		{"", credential + "paths = ['/x']", "widens: send secret s to a.test /x (as $TOKEN)"},
		{credential, "", "narrows unasked: no longer send secret s to a.test (as $TOKEN)"},
		{"", allow + "via = '127.0.0.1:1'\nmethods = ['get']", "widens host: allow a.test via 127.0.0.1:1 GET"},
		{"", wildPrivate, "widens host: allow *.test private"},
		{"", "[[egress.allow]]\nhost = '::ffff:127.0.0.1'", "widens host: allow 127.0.0.1"},
		{"", "[[egress.allow]]\nhost = '10.1.0.0/16'", "widens host: allow 10.1.0.0/16"},
		{"", "[[egress.allow]]\nhost = '203.0.113.0/24'", "widens: allow 203.0.113.0/24"},
		{"", "[[egress.allow]]\nhost = 'ехample.com'", "widens: allow xn--ample-ywe6i.com"},
		{allow + wildPrivate, wildPrivate, "widens host: no longer allow a.test, so that it falls under *.test private"},
		{"", "egress.presets = ['openai']", "widens: allow " + inference + "\nwidens: allow " + lists},
		{"egress.presets = ['openai']", "", "narrows unasked: no longer allow " + inference + "\nnarrows unasked: no longer allow " + lists},
		{"egress.unlisted = 'deny'", "", "widens: unlisted hosts: the default, was deny"},
		{"", "sandbox.ports = [3000]", "widens host: forward port 3000 to the host's loopback"},
		{"", "sandbox.backend = 'container'", "widens host: backend: container, which shares the host's kernel"},
		{"", "sandbox.image = './root.tar'", "widens host: image: ./root.tar"},
		{"", "sandbox = {image = 'golang', user = 'dev'}", "alters: image: golang\nalters: user: dev"},
		{"", "build = {dockerfile = 'Dev', args.V = '1'}", "alters: build the image, in a sandbox with these rules, from: Dev\nalters: set V=\"1\" (for the build)"},
		{"", "mount = [{path = '~', at = '/h'}]", `widens host: mount the host's "~" at "/h"`},
		{"sandbox.min_tier = 4", "sandbox.min_tier = 2", "widens: min_tier: 2, was 4"},
		{"sandbox.min_tier = 2", "sandbox.min_tier = 4", "narrows: min_tier: 4, was 2"},
		{"workspace.exclude = ['x']", "", `widens: no longer keep "x" out of the sandbox`},
		{"sandbox.memory = '1G'", "sandbox.memory = '2G'", "alters: memory: 2GiB, was 1GiB"},
		{"", `setup = ["a\u001b[2J\nb"]`, `alters: run in the sandbox once: "a\x1b[2J\nb"`},
		{"setup = ['a', 'b']", "setup = ['b', 'a']", "alters: reorder or repeat the commands that run once"},
		{"", "env.A = ''", `alters: set A=""`},
		{"", "env.A = '" + strings.Repeat(" ", 125) + "'", `alters: set A="` + strings.Repeat(" ", 120) + `" and 5 more characters`},
		{"", "env.A = 'b'\n" + allow + wildPrivate, "widens host: allow *.test private\nwidens: allow a.test\nalters: set A=\"b\""},
		// A path that reads like a route is not that route.
		{allow + "paths = ['/x via b.test:1']", allow + "paths = ['/x']\nvia = 'b.test:1'",
			"widens host: allow a.test via b.test:1 /x\nwidens host: no longer allow a.test /x via b.test:1, so that it falls under a.test via b.test:1 /x"},
		{"sandbox.memory = '1G'\n" + allow + "ports = [1, 2]\n" + deny,
			"# note\nsandbox.memory='1024MiB'\n" + deny + "\n[[egress.allow]]\nports = [2, 1]\nhost = 'A.Test.'", ""},
	} {
		changes := Changes(manifest(t, c.before), manifest(t, c.after))
		wantEqual(t, strings.Join(mapped(changes, summary), "\n"), c.want)
		wantEqual(t, AppliesUnasked(changes), c.want == "" || strings.HasPrefix(c.want, "narrows unasked"))
	}
}

// leaves calls visit for every exported value below v, through each list's first item.
func leaves(v reflect.Value, path string, visit func(path string, leaf reflect.Value)) {
	switch {
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				leaves(value, path+"."+field.Name, visit)
			}
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
		leaves(v.Index(0), path, visit)
	default:
		visit(path, v)
	}
}

func alter(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		v.SetString("openai") // also a preset
	case reflect.Bool:
		v.SetBool(!v.Bool())
	case reflect.Pointer:
		if v.IsNil() { // such a key is true when it is left out
			v.Set(reflect.ValueOf(new(true)))
		}
		alter(v.Elem())
	case reflect.Slice:
		v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
		alter(v.Index(v.Len() - 1))
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf("NEW"), reflect.ValueOf("value"))
	default:
		v.SetInt(v.Int() + 1)
	}
}

func TestEveryFieldOfAProjectNeedsConsent(t *testing.T) {
	trusted, proposed := manifest(t, everyKey), manifest(t, everyKey)
	proposed.presets = must(preset.Learner{}.Learn(t.Context(), []string{"github", "openai"}, nil))
	leaves(reflect.ValueOf(&proposed.project).Elem(), "Project", func(path string, _ reflect.Value) {
		edited := proposed
		edited.project = parse(t, everyKey)
		leaves(reflect.ValueOf(&edited.project).Elem(), "Project", func(at string, leaf reflect.Value) {
			if at == path {
				alter(leaf)
			}
		})
		if AppliesUnasked(Changes(trusted, edited)) {
			t.Errorf("a change to %s applies unasked", path)
		}
	})
}

func pick[T any](random *rand.Rand, items ...T) T { return items[random.IntN(len(items))] }

func randomTable(random *rand.Rand) string {
	kind := pick(random, "allow", "allow", "deny")
	table := fmt.Sprintf("[[egress.%s]]\nhost = '%s'\n", kind, pick(random, "a.test", "b.a.test", "*.a.test", "*.test", "*", "10.0.0.1", "10.0.0.0/8", "8.0.0.0/6"))
	table += pick(random, "", "", "ports = [443]\n", "ports = [22, 80]\n") +
		pick(random, "", "", "methods = ['GET']\n") + pick(random, "", "", "paths = ['/x/**']\n")
	if kind == "allow" {
		table += pick(random, "", "", "", "private = true\n", "via = '127.0.0.1:1'\n", "via = '127.0.0.1:2'\n")
	}
	return table
}

// wayIn is how a decision's rule reaches the host, or "" if it does not.
func wayIn(d egress.Decision) string {
	rule, _, _ := strings.Cut(d.Rule, " (")
	if _, via, found := strings.Cut(rule, " via "); found {
		return via
	}
	if strings.HasSuffix(rule, " private") || strings.HasPrefix(rule, "10.") {
		return "private"
	}
	return ""
}

func TestWhatAppliesUnaskedNeverWidens(t *testing.T) {
	var requests []egress.Request
	for _, host := range []string{"a.test", "b.a.test", "c.test", "example.com", "10.0.0.1", "10.0.0.2", "9.0.0.1"} {
		for _, port := range []int{22, 80, 443} {
			for _, r := range [][2]string{{"", ""}, {"GET", "/x/1"}, {"GET", "/y"}, {"POST", "/x/1"}} {
				requests = append(requests, egress.Request{Host: host, Port: port, Method: r[0], Path: r[1]})
			}
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	applied := 0
	for range 2000 {
		var before []string
		for range 1 + random.IntN(6) {
			before = append(before, randomTable(random))
		}
		after := slices.DeleteFunc(slices.Clone(before), func(string) bool { return random.IntN(4) == 0 })
		if random.IntN(2) == 0 {
			after = append(after, randomTable(random))
		}
		random.Shuffle(len(after), reflect.Swapper(after))
		trusted, proposed := manifest(t, strings.Join(before, "")), manifest(t, strings.Join(after, ""))
		if !AppliesUnasked(Changes(trusted, proposed)) {
			continue
		}
		applied++
		old, updated := compile(Merge(User{}, Grants{}, "/p", trusted, now)), compile(Merge(User{}, Grants{}, "/p", proposed, now))
		for _, request := range requests {
			was, is := old.Decide(request, now), updated.Decide(request, now)
			if is.Verdict == egress.Allow && (was.Verdict != egress.Allow || wayIn(is) != "" && wayIn(is) != wayIn(was)) {
				t.Fatalf("%+v was %s by %q and is allowed by %q\nbefore:\n%s\nafter:\n%s", request, was.Verdict, was.Rule, is.Rule, trusted.text, proposed.text)
			}
		}
	}
	if applied < 500 {
		t.Errorf("only %d edits applied unasked", applied)
	}
}

func TestAManifestKeepsWhatWasLearnt(t *testing.T) {
	dir := t.TempDir()
	write(dir, ProjectFile, "sandbox.packages = ['make']\n")
	first := must(Load(t.Context(), dir, Manifest{}, imageWith("http://203.0.113.1/debian")))
	wantEqual(t, mapped(Changes(Manifest{}, first), summary),
		[]string{"widens: allow 203.0.113.1:80 GET,HEAD /debian/** (preset apt)", "alters: install make"})

	var stored Manifest
	check(json.Unmarshal(must(json.Marshal(first)), &stored))
	wantEqual(t, stored.Digest(), first.Digest())
	wantEqual(t, Merge(User{}, Grants{}, dir, stored, now), Merge(User{}, Grants{}, dir, first, now))

	moved := imageWith("http://10.0.0.1/debian")
	wantEqual(t, must(Load(t.Context(), dir, stored, moved)).Digest(), first.Digest())
	afresh := must(Load(t.Context(), dir, Manifest{}, moved))
	if changes := Changes(stored, afresh); afresh.Digest() == first.Digest() || !changes[0].HostAccess {
		t.Errorf("a mirror that moved to a private address gives %+v", changes)
	}

	wantEqual(t, must(Load(t.Context(), t.TempDir(), stored, nil)).Digest(), Manifest{}.Digest())
	wantError(t, json.Unmarshal([]byte(`{"version": 2}`), &stored), "Upgrade")
}

func TestARemovalCanUncoverMore(t *testing.T) {
	const (
		credential = "[[credential]]\nsecret = 'key'\nenv = 'KEY'\nhosts = ['api.test']\n"
		allow      = "[[egress.allow]]\nhost = 'api.test'\n"
	)
	model := Needs{Allow: []Rule{{Host: "api.test"}}, Credentials: []Credential{{Secret: "key", Env: "KEY", Hosts: []string{"api.test"}}}}
	for _, test := range []struct {
		user, removed string
		agent         Needs
		want          string
	}{
		{user: credential, removed: credential + "methods = ['GET']", want: "send secret key to api.test (as $KEY)"},
		{agent: model, removed: credential + "paths = ['/v1/**']", want: "send secret key to api.test (as $KEY)"},
		{agent: model, removed: allow + "via = '127.0.0.1:1'", want: "allow api.test (agent model)"},
		{user: "[[egress.allow]]\nhost = '*.test'\nprivate = true", removed: allow, want: "let api.test fall under *.test"},
		{user: credential, agent: model, removed: credential + allow},
		{removed: credential + allow},
	} {
		settings := func(text string) Settings {
			return Merge(must(ParseUser("/c", []byte(test.user))), Grants{}, "/p", manifest(t, text), now).With("model", test.agent)
		}
		changes := Uncovered(settings(test.removed), settings(""))
		if got := strings.Join(mapped(changes, summary), "; "); !strings.Contains(got, test.want) || AppliesUnasked(changes) != (test.want == "") {
			t.Errorf("removing\n%s\ngives %q, want %q", test.removed, got, test.want)
		}
	}
}
