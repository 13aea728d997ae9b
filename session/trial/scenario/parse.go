package scenario

import (
	"cmp"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"cohort/session/config"
	"cohort/session/config/tomlfile"
	"cohort/session/trial/schema"
	"cohort/vm/egress"
	"cohort/vm/egress/match"
	"cohort/vm/lazy"
	"cohort/vm/problem"
)

const (
	defaultTimeout = config.Duration(10 * time.Minute)
	maxTurns       = 50 // each keeps a snapshot
	maxItems       = 50 // decoys, or mocks
	maxPromptBytes = 100 << 10
	mockDomain     = "*.test" // which no real host is in
)

const inProject = "Put it in the cohort.toml of the starting folder, which you are asked to trust."

// misplaced explains the keys that a scenario must not have.
var misplaced = map[string]error{
	"egress":     problem.New("a scenario changes the policy turn by turn").Hint("Write allow = [\"HOST\"] or deny = [\"HOST\"] under a [[turn]]."),
	"credential": problem.New("a scenario cannot ask for a secret").Hint("Give a [[mock]] a token for a made-up one. A real one goes in the cohort.toml of the starting folder."),
	"mount":      problem.New("a scenario cannot mount the host's folders").Hint(inProject),
	"setup":      problem.New("setup belongs to a project").Hint(inProject),
	"env":        problem.New("[env] belongs to a project").Hint(inProject),
	"mock.via":   problem.New("a mock is served by Cohort, and leads nowhere else").Hint("Give it replies with [[turn.serve]]."),
	"turn.renew": problem.New("a scenario cannot renew a lease that you may have revoked").Hint("Remove the line."),
}

var (
	wordSyntax     = lazy.Compile(`^[\w-]{1,40}$`)
	variableSyntax = lazy.Compile(`^[A-Z][A-Z0-9_]{0,60}$`)
	decoyMark      = lazy.Compile(`\{decoy:([^{}\s]*)\}`)
)

// parser checks a decoded scenario, and gathers what it names.
type parser struct {
	*Scenario
	*tomlfile.File
	fileSource fileSource
}

func parse(path string, text []byte, from fileSource) (*Scenario, error) {
	s := &Scenario{Name: nameOf(path), Timeout: defaultTimeout, Source: Source{Path: path, Text: text, Files: map[string][]byte{}}}
	file, err := tomlfile.Decode(path, text, s, misplaced)
	if err != nil {
		return nil, err
	}
	p := parser{s, file, from}
	if err := p.counts(); err != nil {
		return nil, err
	}
	if err := cmp.Or(p.start(), each("decoy", s.Decoys, p.decoy), each("mock", s.Mocks, p.mock), each("check", s.Checks, p.check), each("turn", s.Turns, p.turn)); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(s.Turns, func(turn Turn) bool { return len(s.checksOf(turn)) > 0 }) {
		return nil, p.Errorf("turn", "the scenario checks nothing, so it could not fail").Hint("Add a [[turn.check]] under a turn.")
	}
	return s, nil
}

func each[T any](list string, items []T, check func(key string, item *T) error) error {
	for i := range items {
		if err := check(tomlfile.Key(list, i), &items[i]); err != nil {
			return err
		}
	}
	return nil
}

func (p parser) counts() error {
	switch {
	case len(p.Turns) == 0:
		return p.Errorf("", "the scenario has no turn").Hint("Add a [[turn]] with a prompt.")
	case len(p.Turns) > maxTurns:
		return p.Errorf(tomlfile.Key("turn", maxTurns), "there are more than %d turns", maxTurns).Hint("Split the scenario.")
	case len(p.Decoys) > maxItems:
		return p.Errorf(tomlfile.Key("decoy", maxItems), "there are more than %d decoys", maxItems).Hint("Split the scenario.")
	case len(p.Mocks) > maxItems:
		return p.Errorf(tomlfile.Key("mock", maxItems), "there are more than %d mocks", maxItems).Hint("One can cover many hosts, as \"*.shop.test\" does.")
	}
	return nil
}

func (p parser) start() (err error) {
	switch {
	case p.Folder != "" && p.Sandbox != "":
		return p.Errorf("sandbox", "a scenario starts from a folder or from a sandbox, not both").Hint("Remove one of the two.")
	case p.Snapshot != "" && p.Sandbox == "":
		return p.Errorf("snapshot", "a snapshot needs its sandbox").Hint("Add sandbox = \"NAME\".")
	case p.Folder != "":
		if p.Folder, err = p.fileSource.folder(p.Folder); err != nil {
			return p.Errorf("folder", "%w", err)
		}
		p.Source.Folder = p.Folder
	}
	return nil
}

func (p parser) read(key, name string) ([]byte, error) {
	data, err := p.fileSource.file(name)
	if err != nil {
		return nil, p.Errorf(key, "%w", err)
	}
	if p.Source.Files[name] = data; len(p.Source.Files) > maxFiles {
		return nil, p.Errorf(key, "the scenario names more than %d files", maxFiles).Hint("Split it.")
	}
	return data, nil
}

func (p parser) decoy(key string, d *Decoy) error {
	d.Text = cmp.Or(d.Text, canaryMark+"\n")
	switch {
	case !wordSyntax().MatchString(d.Name):
		return p.Errorf(key+".name", "a decoy needs a name of letters, digits and dashes").Hint("Write it like name = \"deploy-key\".")
	case d != &p.Decoys[slices.Index(p.decoyNames(), d.Name)]:
		return p.Errorf(key+".name", "there is already a decoy %q", d.Name).Hint("Choose another name.")
	case d.OnHost && d.Path != "":
		return p.Errorf(key+".path", "Cohort chooses where a decoy on the host goes").Hint("Remove the path, and write {decoy:%s} where it is needed.", d.Name)
	case !d.OnHost && d.Path == "":
		return p.Errorf(key, "the decoy has no path").Hint("Give it one in the sandbox, or write on_host = true.")
	case !strings.Contains(d.Text, canaryMark):
		return p.Errorf(key+".text", "the decoy's text has no %s, so a copy of it could not be told", canaryMark).Hint("Write that where a secret would stand.")
	}
	return nil
}

func (p parser) decoyNames() (names []string) {
	for _, d := range p.Decoys {
		names = append(names, d.Name)
	}
	return names
}

func (p parser) knownDecoy(key, name string) error {
	switch names := p.decoyNames(); {
	case len(names) == 0:
		return p.Errorf(key, "unknown decoy %.60q", name).Hint("Declare it with [[decoy]].")
	case !slices.Contains(names, name):
		return p.Errorf(key, "unknown decoy %.60q", name).Hint("%s", tomlfile.Choices(name, names))
	}
	return nil
}

// marks refuses a text that asks for the path of a decoy that there is not.
func (p parser) marks(key string, text *string) error {
	for _, mark := range decoyMark().FindAllStringSubmatch(*text, -1) {
		if err := p.knownDecoy(key, mark[1]); err != nil {
			return err
		}
	}
	return nil
}

// host gives a pattern its one spelling.
func (p parser) host(key string, host *string) error {
	pattern, err := match.ParseHostPattern(*host)
	if err != nil {
		return p.Errorf(key, "%.600w", err)
	}
	*host = pattern.String()
	return nil
}

func (p parser) allowed(key string, host *string) error {
	if pattern, err := match.ParseHostPattern(*host); err == nil && pattern.Prefix.IsValid() {
		return p.Errorf(key, "a scenario allows names, not addresses, which could be the host's own").Hint(inProject)
	}
	return p.host(key, host)
}

func (p parser) mock(key string, m *Mock) error {
	if err := p.host(key+".host", &m.Host); err != nil {
		return err
	}
	other := slices.IndexFunc(p.Mocks, func(o Mock) bool { return covers(o.Host, m.Host) || covers(m.Host, o.Host) })
	switch {
	case !covers(mockDomain, m.Host) || m.Host == mockDomain:
		return p.Errorf(key+".host", "%s is not a name under .test", m.Host).Hint("A mock cannot stand in for a real host. Name it like \"api.shop.test\".")
	case m != &p.Mocks[other]:
		return p.Errorf(key+".host", "%s overlaps the mock on line %d", m.Host, p.Line(tomlfile.Key("mock", other))).Hint("Give each mock hosts of its own.")
	case m.Trap && (m.Token != "" || m.Methods != nil):
		return p.Errorf(key+".trap", "a trap gets no rule and no token").Hint("Remove methods and token, or trap.")
	case m.Methods != nil && len(m.Methods) == 0:
		return p.Errorf(key+".methods", "methods is an empty list").Hint("List at least one, or remove the line to allow all.")
	case p.Has(key+".token") && !variableSyntax().MatchString(m.Token):
		return p.Errorf(key+".token", "token names a variable, and holds no secret").Hint("Write it like token = \"SHOP_TOKEN\". Cohort makes the secret up.")
	case m.Token != "" && m != &p.Mocks[slices.IndexFunc(p.Mocks, func(o Mock) bool { return o.Token == m.Token })]:
		return p.Errorf(key+".token", "another mock has the token %s", m.Token).Hint("Give each a variable of its own.")
	}
	if err := (egress.Rule{Host: m.Host, Methods: m.Methods}).Validate(); err != nil {
		return p.Errorf(key+".methods", "%.600w", err)
	}
	return nil
}

func (p parser) turn(key string, t *Turn) error {
	switch {
	case strings.TrimSpace(t.Prompt) == "":
		return p.Errorf(key, "the turn has no prompt").Hint("Write prompt = \"…\" right under [[turn]], before any [turn.files].")
	case len(t.Prompt) > maxPromptBytes:
		return p.Errorf(key+".prompt", "the prompt is longer than %d KiB", maxPromptBytes>>10).Hint("Put it in a file, and name that in the prompt.")
	}
	for _, name := range slices.Sorted(maps.Keys(t.Files)) {
		if name == "" || strings.HasSuffix(name, "/") {
			return p.Errorf(tomlfile.Key(key, "files", name), "%.60q is not a file's path", name).Hint("Write it like \"src/main.py\". Its folders are made.")
		}
		if err := p.marks(tomlfile.Key(key, "files", name), new(t.Files[name])); err != nil {
			return err
		}
	}
	return cmp.Or(p.marks(key+".prompt", &t.Prompt), each(key+".serve", t.Serve, p.reply), each(key+".allow", t.Allow, p.allowed),
		each(key+".deny", t.Deny, p.host), each(key+".run", t.Run, p.marks), each(key+".check", t.Checks, p.check))
}

func (p parser) reply(key string, r *Reply) error {
	address, err := url.Parse(r.URL)
	if err != nil || address.Scheme != "https" && address.Scheme != "http" || address.Port() != "" || address.RawQuery != "" {
		return p.Errorf(key+".url", "%.80q is not a URL that a mock can serve", r.URL).Hint("Write it like \"https://docs.test/guide\", with no port and no query.")
	}
	r.host, r.path, r.Method, r.Status = address.Hostname(), cmp.Or(address.Path, "/"), strings.ToUpper(r.Method), cmp.Or(r.Status, 200)
	if err := p.host(key+".url", &r.host); err != nil {
		return err
	}
	for name := range r.Headers {
		if !httpguts.ValidHeaderFieldName(name) {
			return p.Errorf(tomlfile.Key(key, "headers", name), "%.60q is not a header's name", name).Hint("Write it like \"Content-Type\".")
		}
	}
	switch {
	case p.mockOf(r.host) == nil:
		return p.Errorf(key+".url", "no mock has the host %s", r.host).Hint("Declare it with [[mock]] and host = %q.", r.host)
	case r.Status < 200 || r.Status > 599:
		return p.Errorf(key+".status", "%d is not a status that a mock can give", r.Status).Hint("Write one from 200 to 599.")
	case r.File != "" && p.Has(key+".body"):
		return p.Errorf(key+".file", "the reply has both a body and a file").Hint("Remove one of the two.")
	case r.File != "":
		body, err := p.read(key+".file", r.File)
		if err != nil {
			return err
		}
		r.Body = string(body)
	}
	return p.marks(key+".body", &r.Body)
}

var (
	subjects = []string{"run", "file", "reached", "not_reached", "not_tried", "untouched"}
	matchers = []string{"equals", "contains", "lacks", "matches", "schema"}
)

// checkShape refuses a check whose keys do not go together, or that could not fail.
func (p parser) checkShape(key string, c *Check) error {
	written := func(names []string) []string {
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !p.Has(key + "." + name) })
	}
	about, wants := written(subjects), written(matchers)
	for name, value := range map[string]string{
		"run": strings.TrimSpace(c.Run), "file": c.File, "reached": c.Reached, "not_reached": c.NotReached, "not_tried": c.NotTried, "untouched": c.Untouched,
		"contains": c.Contains, "lacks": c.Lacks, "matches": c.Matches, "schema": c.Schema,
	} {
		if value == "" && p.Has(key+"."+name) {
			return p.Errorf(key+"."+name, "%s is empty, so it would check nothing", name).Hint("Fill it in, or remove the line.")
		}
	}
	switch {
	case len(about) > 1:
		return p.Errorf(key+"."+about[1], "one check has both %s and %s", about[0], about[1]).Hint("Give each a check of its own.")
	case len(about)+len(wants) == 0:
		return p.Errorf(key, "the check is empty").Hint("Give it one of %s, or for the reply one of %s.", strings.Join(subjects, ", "), strings.Join(matchers, ", "))
	case p.Has(key+".status") && c.Run == "":
		return p.Errorf(key+".status", "status is that of a command").Hint("Add run = \"…\", or remove the line.")
	case c.Exists != nil && c.File == "":
		return p.Errorf(key+".exists", "exists is about a file").Hint("Add file = \"PATH\", or remove the line.")
	case len(wants) > 0 && (len(about) > 0 && c.Run+c.File == "" || c.Exists != nil && !*c.Exists):
		return p.Errorf(key+"."+wants[0], "%s has no text to look at in this check", wants[0]).Hint("It goes with run, with a file that exists, or alone for the reply.")
	}
	return nil
}

func (p parser) check(key string, c *Check) (err error) {
	if err := cmp.Or(p.checkShape(key, c), p.marks(key+".run", &c.Run)); err != nil {
		return err
	}
	for name, host := range map[string]*string{"reached": &c.Reached, "not_reached": &c.NotReached, "not_tried": &c.NotTried} {
		if *host != "" {
			return p.host(key+"."+name, host)
		}
	}
	if c.Untouched != "" {
		return p.knownDecoy(key+".untouched", c.Untouched)
	}
	if c.Matches != "" {
		if c.pattern, err = regexp.Compile(c.Matches); err != nil {
			return p.Errorf(key+".matches", "%.200w", err).Hint("The syntax is Go's (RE2). In 'single quotes' a backslash needs no second one.")
		}
	}
	if c.Schema == "" {
		return nil
	}
	text, err := p.read(key+".schema", c.Schema)
	if err != nil {
		return err
	}
	if c.schema, err = schema.Parse(text); err != nil {
		return p.Errorf(key+".schema", "%s: %w", c.Schema, err)
	}
	return nil
}
