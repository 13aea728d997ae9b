package detect

import (
	"path"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"cohort/vm/lazy"
)

// A tool is a program whose version a project can state.
type tool struct {
	// Name is the tool's key in templates. Its value is empty if any version will do, or the one in Have.
	Name  string `toml:"name"`
	Title string `toml:"title"`
	// The first statement counts: in Files, which hold nothing else; under one of the
	// Managed names, for mise, asdf or SDKMAN; and in Sources.
	Files   []string `toml:"files"`
	Managed []string `toml:"managed"`
	Sources []source `toml:"sources"`
	// Default is a template for when nothing is stated, or Have will do. It sees the tools after this one.
	Default string `toml:"default" text:"raw"`

	// Aliases has the meaning of words such as "lts", as templates. Plain's first group
	// is the version in a text such as "temurin-17". Tilde is the operator that ~ stands for.
	Aliases map[string]string `toml:"aliases"`
	Plain   pattern           `toml:"plain"`
	Tilde   string            `toml:"tilde"`
	// Have lists what a sandbox may have without a download. A range that excludes
	// one of them gets the first of Choices that it includes.
	Have    []string `toml:"have"`
	Choices []string `toml:"choices"`
}

var (
	// A project's files go into commands, so only a plain version is taken from them.
	plainVersion = lazy.Compile(`^[v=]?(\d{1,9}(?:\.\d{1,9}){0,2}(?:-(?:alpha|beta|rc)\.\d{1,4})?)(?:\.[xX*])*$`)
	anyNumber    = lazy.Compile(`\d{1,9}(?:\.\d{1,9}){0,2}`)
	// To Python and Ruby, ~=3.1 and ~>3.1 allow 3.2.
	compatibleMinor = lazy.Compile(`~[=>]\s*(\d+\.\d+)([^.\d]|$)`)
	// firstLine skips comments.
	firstLine = lazy.Compile(`(?m)^[ \t]*([^#\s][^#\n]*)`)
)

// pins returns what folder's version files and version managers state.
func (tl tool) pins(t *tree, folder string) (all []statement) {
	for _, file := range tl.Files {
		lines := source{File: file, Pattern: pattern{firstLine()}}.read(t, folder)
		all = append(all, lines[:min(1, len(lines))]...)
	}
	managed := t.managedTools(folder)
	for _, name := range tl.Managed {
		all = append(all, managed[name])
	}
	return slices.DeleteFunc(all, func(s statement) bool { return s.text == "" })
}

// statements returns all that applies in folder, the strongest first. A pin also holds below its own folder.
func (tl tool) statements(t *tree, folder string) []statement {
	all := tl.pins(t, folder)
	for above := folder; above != "."; {
		above = path.Dir(above)
		all = append(all, tl.pins(t, above)...)
	}
	for _, s := range tl.Sources {
		for _, found := range s.read(t, folder) {
			if s.Least && plainVersion().MatchString(found.text) {
				found.text = ">=" + found.text
			}
			all = append(all, found)
		}
	}
	return all
}

// choose returns the version for the first statement that it understands, and notes those before it.
func (tl tool) choose(t *tree, statements []statement) string {
	for _, s := range statements {
		if s.text == "" {
			continue
		}
		if version, ok := tl.understand(strings.Trim(s.text, " \t\"'")); ok {
			return version
		}
		t.note("%s asks for %s %.40q, which Cohort cannot provide. Install it in setup.", s.file, tl.Title, s.text)
	}
	return ""
}

func (tl tool) understand(text string) (version string, ok bool) {
	const longest = 200
	if len(text) > longest {
		return "", false
	}
	if meaning, known := tl.Aliases[strings.ToLower(text)]; known {
		return meaning, true
	}
	if text == "system" || text == "*" {
		return "", true
	}
	if tl.Plain.Regexp != nil {
		if found := tl.Plain.FindStringSubmatch(text); found != nil {
			text = found[1]
		}
	}
	if found := plainVersion().FindStringSubmatch(text); found != nil {
		if tl.has(func(have string) bool { return sameSeries(have, found[1]) }) {
			return "", true
		}
		return found[1], true
	}
	return tl.chooseInRange(text)
}

func (tl tool) has(fits func(string) bool) bool {
	return len(tl.Have) > 0 && !slices.ContainsFunc(tl.Have, func(have string) bool { return !fits(have) })
}

func sameSeries(a, b string) bool {
	return strings.HasPrefix(a+".", b+".") || strings.HasPrefix(b+".", a+".")
}

// chooseInRange reads the ranges of npm, Python, Composer and RubyGems.
func (tl tool) chooseInRange(text string) (version string, ok bool) {
	if tl.Tilde != "" {
		text = strings.ReplaceAll(text, "~", tl.Tilde)
	}
	text = compatibleMinor().ReplaceAllString(text, "^$1$2")
	allowed, err := semver.NewConstraint(strings.NewReplacer("~=", "~", "===", "=", "==", "=", "||", "||", "|", "||").Replace(text))
	if err != nil {
		return "", false
	}
	fits := func(series string) bool { // Installing "22" gets the newest 22.
		newest, err := semver.NewVersion(series + strings.Repeat(".999", 2-strings.Count(series, ".")))
		return err == nil && allowed.Check(newest)
	}
	if tl.has(fits) {
		return "", true
	}
	candidates := slices.Clone(tl.Choices)
	for _, number := range anyNumber().FindAllString(text, -1) {
		if strings.Count(number, ".") == 2 {
			candidates = append(candidates, strings.TrimSuffix(number, path.Ext(number)))
		}
		candidates = append(candidates, number)
	}
	if i := slices.IndexFunc(candidates, fits); i >= 0 {
		return candidates[i], true
	}
	return "", false
}

// atLeast is false for an empty version, and true for a word such as "latest".
func atLeast(version, least string) bool {
	v, err := semver.NewVersion(anyNumber().FindString(version))
	return version != "" && (err != nil || !v.LessThan(semver.MustParse(least)))
}
