package personal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// A pair is a config folder, and a home folder in which the guest's scripts really run.
type pair struct {
	*testing.T
	config, home string
	steps        []string
	beforePut    func()
}

func newPair(t *testing.T) *pair { return &pair{T: t, config: t.TempDir(), home: t.TempDir()} }

func (p *pair) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p *pair) guest(ctx context.Context, argv []string, in io.Reader, out io.Writer) (int, string, error) {
	if p.steps = append(p.steps, argv[4]); argv[4] == "put" && p.beforePut != nil {
		p.beforePut()
	}
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = []string{"HOME=" + p.home, "PATH=/usr/bin:/bin"}, in, out, &complaint
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		return 0, "", err
	}
	return cmd.ProcessState.ExitCode(), complaint.String(), nil
}

// write removes the file if text is "".
func (p *pair) write(path, text string) {
	p.must(os.MkdirAll(filepath.Dir(path), 0o755))
	if p.must(os.RemoveAll(path)); text != "" {
		p.must(os.WriteFile(path, []byte(text), 0o644))
	}
}

func (p *pair) dotfile(name string) string { return filepath.Join(p.config, DotfilesFolder, name) }
func (p *pair) inHome(name string) string  { return filepath.Join(p.home, name) }

func (p *pair) wanted() (home Home) {
	home.AddDotfiles(p.config)
	return home
}

func (p *pair) sync(home Home) []string {
	p.Helper()
	p.steps = nil
	replaced, err := home.Sync(p.Context(), p.guest, false)
	p.must(err)
	return replaced
}

func (p *pair) has(name, want string) {
	p.Helper()
	got, err := os.ReadFile(p.inHome(name))
	if name = filepath.Ext(name); name == ".json" || name == ".toml" {
		got = []byte(strings.Join(strings.Fields(string(got)), ""))
	}
	if string(got) != want || (want == "") != errors.Is(err, fs.ErrNotExist) {
		p.Errorf("got %q (%v), want %q", got, err, want)
	}
}

func TestASaveKeepsWhatTheSandboxWrote(t *testing.T) {
	for _, c := range []struct{ what, name, first, sandbox, second, want string }{
		{"an untouched file", "-odd name/r*c ", "a\n", "a\n", "b", "b"},
		{"lines added by both", "rc", "a\n", "a\nagent\n", "a\nuser\n", "a\nagent\nuser\n"},
		{"an edit next to an added line", "rc", "a=1", "a=1\nagent\n", "a=2", "a=2\nagent\n"},
		{"the same line", "rc", "x\na=1\n", "x\na=2\n", "x\na=3\n", "x\na=2\na=3\n"},
		{"a file that the sandbox had first", "rc", "", "both\nagent\n", "both\nuser\n", "both\nagent\nuser\n"},
		{"a removed file", "deep/er/rc", "a\n", "a\n", "", ""},
		{"a removed file with added lines", "rc", "a\n", "a\nagent\n", "", "agent\n"},
		{"a file that the sandbox deleted", "rc", "a\n", "", "a\n", "a\n"},
		{"JSON", "s.json", `{"a":1,"b":1}`, `{"a":1,"b":1,"own":1}`, "{\"a\":2, // why\n}", `{"a":2,"own":1}`},
		{"JSON that the sandbox had first", "s.json", "", `{"a":1,"own":1}`, `{"a":2}`, `{"a":2,"own":1}`},
		{"removed JSON", "s.json", `{"a":1}`, `{"a":1,"own":1}`, "", `{"own":1}`},
		{"TOML", "s.toml", "a = 1\n", "a = 1\n[own]\nx = 1\n", "a = 2\n", "a=2[own]x=1"},
		{"zsh's first file", ".zshrc", "", zshrc, "mine\n", "mine\n"},
		{"zsh's last file", ".zshrc", "mine\n", "mine\n", "", zshrc},
	} {
		t.Run(c.what, func(t *testing.T) {
			p := newPair(t)
			p.write(p.dotfile(c.name), c.first)
			p.sync(p.wanted())
			p.write(p.inHome(c.name), c.sandbox)
			p.write(p.dotfile(c.name), c.second)
			p.sync(p.wanted())
			p.has(c.name, c.want)
			if p.sync(p.wanted()); len(p.steps) != 1 {
				t.Errorf("with nothing to do, the steps were %q", p.steps)
			}
			p.has(c.name, c.want)
			if kept, _ := os.ReadDir(p.inHome(givenFolder)); len(kept) != min(len(c.second), 1) {
				t.Errorf("%d versions are kept", len(kept))
			}
		})
	}
}

func TestWhatCannotBeMergedIsSetAside(t *testing.T) {
	p := newPair(t)
	p.write(p.dotfile("bin/tool"), "\x00one")
	p.sync(p.wanted())
	p.write(p.inHome("bin/tool"), "\x00own")
	p.write(p.dotfile("bin/tool"), "\x00two")
	p.must(os.Chmod(p.dotfile("bin/tool"), 0o555))
	if replaced := p.sync(p.wanted()); !slices.Equal(replaced, []string{"bin/tool"}) {
		t.Errorf("replaced %q", replaced)
	}
	p.has("bin/tool", "\x00two")
	if info, err := os.Stat(p.inHome("bin/tool")); err != nil || info.Mode()&0o700 != 0o700 {
		t.Errorf("its mode is %v, %v", info, err)
	}
	p.write(p.inHome("bin/tool"), "\x00own again")
	p.write(p.dotfile("bin/tool"), "\x00three")
	p.sync(p.wanted())
	p.has(ReplacedFolder+"1/bin/tool", "\x00own")
	p.has(ReplacedFolder+"2/bin/tool", "\x00own again")
}

func TestFilesAndFoldersChangePlaces(t *testing.T) {
	p := newPair(t)
	p.write(p.dotfile("a"), "one\n")
	p.write(p.dotfile("b/rc"), "one\n")
	p.sync(p.wanted())
	p.write(p.dotfile("a"), "")
	p.write(p.dotfile("a/rc"), "two\n")
	p.write(p.dotfile("b"), "two\n")
	p.write(p.inHome("c/own"), "own\n")
	p.write(p.dotfile("c"), "two\n")
	p.write(p.inHome("d"), "own\n")
	p.write(p.dotfile("d/e/rc"), "two\n")
	if replaced := p.sync(p.wanted()); !slices.Equal(replaced, []string{"c", "d"}) {
		t.Errorf("replaced %q", replaced)
	}
	for _, name := range []string{"a/rc", "b", "c", "d/e/rc"} {
		p.has(name, "two\n")
	}
	p.has(ReplacedFolder+"1/c/own", "own\n")
	p.has(ReplacedFolder+"1/d", "own\n")
}

func TestSettingsThatAreSavedHalfDoneLoseNothing(t *testing.T) {
	p := newPair(t)
	p.write(p.dotfile("s.json"), `{"a":1}`)
	p.sync(p.wanted())
	p.write(p.inHome("s.json"), `{"a":1,"own":1}`)
	p.write(p.dotfile("s.json"), `{"a":`)
	p.write(p.dotfile("other"), "new\n")
	home := p.wanted()
	if _, err := home.Sync(t.Context(), p.guest, false); !strings.Contains(fmt.Sprint(err), "s.json: line") {
		t.Errorf("got the error %v", err)
	}
	p.has("other", "new\n")
	p.write(p.dotfile("s.json"), `{"a":2}`)
	p.sync(p.wanted())
	p.has("s.json", `{"a":2,"own":1}`)
}

func TestDotfilesLoseTheirKeys(t *testing.T) {
	p := newPair(t)
	p.write(p.dotfile(".zshrc"), "export ANTHROPIC_API_KEY='sk-ant-api03-hush-hush' # mine\nalias l=ls\n")
	p.write(p.dotfile("config.fish"), "set -gx GH_TOKEN ghp_hushhushhush\n")
	p.write(p.dotfile(".claude.json"), `{"primaryApiKey":"sk-ant-api03-hush-hush","theme":"light"}`)
	p.write(p.dotfile(".claude/.credentials.json"), `{"accessToken":"sk-ant-oat01-hush-hush"}`)
	p.write(filepath.Join(p.config, "id"), "-----BEGIN OPENSSH PRIVATE KEY-----\nhush")
	p.must(os.Symlink(filepath.Join(p.config, "id"), p.dotfile("plugin.vim")))
	p.write(p.dotfile("client.p12"), "\x30\x82\x00hush")
	p.write(p.dotfile("program"), "\x7fELF\x00\xffghp_ its own word, ghp_gho_ghu_ghs_")
	home := p.wanted()
	p.sync(home)
	p.has("client.p12", "")
	p.has("program", "\x7fELF\x00\xffghp_ its own word, ghp_gho_ghu_ghs_")
	p.has(".zshrc", "export ANTHROPIC_API_KEY=\"$ANTHROPIC_API_KEY\" # mine\nalias l=ls\n")
	p.has("config.fish", "set -gx GH_TOKEN \"$GH_TOKEN\"\n")
	p.has(".claude.json", `{"primaryApiKey":"KEY_LEFT_OUT_BY_COHORT","theme":"light"}`)
	p.has(".claude/.credentials.json", "")
	p.has("plugin.vim", "")
	if told := fmt.Sprint(home.Problems); !strings.Contains(told, ".claude.json, .claude/.credentials.json, .zshrc and 3 more") {
		t.Errorf("the user is told %s", told)
	}
}

// A guest's record can name one large file any number of times.
func TestAGuestCannotMultiplyTheWork(t *testing.T) {
	large := strings.Repeat("a", maxMergedBytes)
	for what, fill := range map[string]func(p *pair, name string){
		"as the base": func(p *pair, name string) { p.write(p.inHome(name), "own\n") },
		"by links": func(p *pair, name string) {
			p.must(os.Link(p.inHome(givenFolder+hashOf([]byte(large))), p.inHome(name)))
		},
	} {
		p, record := newPair(t), map[string]version{}
		p.write(p.inHome(givenFolder+hashOf([]byte(large))), large)
		for i := range maxFetched/len(large) + 1 {
			record[fmt.Sprint(i)] = version{Hash: hashOf([]byte(large))}
			fill(p, fmt.Sprint(i))
		}
		text, err := json.Marshal(record)
		p.must(err)
		p.write(p.inHome(StateFolder+"/record"), string(text))
		if _, err := new(Home).Sync(t.Context(), p.guest, false); !errors.Is(err, errTooLarge) {
			t.Errorf("%s: got the error %v", what, err)
		}
	}
}

func TestLargeSettingsOfAGuestAreNotParsed(t *testing.T) {
	p := newPair(t)
	p.write(p.inHome("s.json"), `{"a":[`+strings.Repeat("{},", maxMergedBytes/3)+`{}]}`)
	p.write(p.dotfile("s.json"), `{"b":1}`)
	if replaced := p.sync(p.wanted()); len(replaced) != 1 {
		t.Error("they were merged")
	}
}

func TestAWriteDuringTheMergeIsNotLost(t *testing.T) {
	p := newPair(t)
	p.write(p.dotfile("s.json"), `{"a":1}`)
	p.sync(p.wanted())
	p.beforePut = func() { p.write(p.inHome("s.json"), `{"a":1,"late":1}`) }
	p.write(p.dotfile("s.json"), `{"a":2}`)
	p.sync(p.wanted())
	p.has("s.json", `{"a":2,"late":1}`)

	p.beforePut = func() { p.write(p.inHome("new.json"), `{"late":1}`) }
	p.write(p.dotfile("new.json"), `{"a":1}`)
	p.sync(p.wanted())
	p.has("new.json", `{"late":1,"a":1}`)
}

func TestAFileThatCannotBeReadStaysAsItWas(t *testing.T) {
	p := newPair(t)
	withOurs := func() Home {
		home := p.wanted()
		home.Add("s.json", File{Content: []byte(`{"ours":1}`), Mode: 0o600})
		return home
	}
	real := filepath.Join(p.config, "real")
	p.write(filepath.Join(real, "rc"), "a\n")
	p.write(p.dotfile("s.json"), `{"theirs":1,"ours":0}`)
	p.must(os.Symlink(real, p.dotfile("linked")))
	p.sync(withOurs())

	p.must(os.RemoveAll(real))
	p.write(p.dotfile("s.json"), `{"theirs":`)
	p.write(p.dotfile("other"), "new\n")
	p.write(p.dotfile(".other.swp"), "an editor's")
	p.write(p.dotfile("two\nlines"), "x")
	p.must(syscall.Mkfifo(p.dotfile("pipe"), 0o600))
	home := withOurs()
	p.sync(home)
	p.has("linked/rc", "a\n")
	p.has("s.json", `{"theirs":1,"ours":1}`)
	p.has("other", "new\n")
	p.has(".other.swp", "")
	for _, want := range []string{"leads nowhere", "not a plain file", "line break", "s.json was not copied in: line"} {
		if !strings.Contains(fmt.Sprint(home.Problems), want) {
			t.Errorf("%q is not among %v", want, home.Problems)
		}
	}
}

func TestASignInsEditOfOurSettingsStays(t *testing.T) {
	p := newPair(t)
	p.write(p.inHome("s.json"), `{"auth":"oauth"}`)
	ours := []byte(`{"auth":"key"}`)
	p.sync(Home{Files: map[string]File{"s.json": {Content: ours, Mode: 0o600, Assumed: ours}}})
	p.has("s.json", `{"auth":"oauth"}`)
}

func TestADamagedRecordReachesNothingElse(t *testing.T) {
	p := newPair(t)
	p.home = filepath.Join(p.home, "inner")
	p.write(p.inHome("../outside"), "kept")
	p.write(p.inHome(StateFolder+"/record"), fmt.Sprintf(`{"../outside":{"hash":%q},"rc":{"hash":"../../../../../../outside"}}`, hashOf([]byte("kept"))))
	p.write(p.dotfile("rc"), "a\n")
	p.sync(p.wanted())
	p.has("rc", "a\n")
	p.has("../outside", "kept")
}

func TestALoopOfLinksEnds(t *testing.T) {
	p := newPair(t)
	p.write(p.dotfile("rc"), "a\n")
	p.must(errors.Join(os.Symlink(".", p.dotfile("a")), os.Symlink(".", p.dotfile("b"))))
	if home := p.wanted(); len(home.Files) > 0 || !errors.Is(errors.Join(home.Problems...), ErrTooMuch) {
		t.Errorf("%d files, and %v", len(home.Files), home.Problems)
	}
}
