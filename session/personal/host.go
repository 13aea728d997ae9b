package personal

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"cohort/vm/lazy"
)

// Shells are those that a sandbox can be given. Each is also the name of its package.
var Shells = []string{"bash", "zsh", "fish", "ksh", "mksh", "tcsh", "elvish", "xonsh"}

// Habits is how the user's terminals are on the host. An empty field leaves the sandbox's own.
type Habits struct {
	// Shell is one of Shells.
	Shell string
	// Zone is a name such as Asia/Tokyo, and ZoneData its file. ZoneRule is the
	// same in the notation of POSIX, which needs no file but knows no history.
	Zone, ZoneRule string
	ZoneData       []byte
	// Locales has LANG and the LC_ variables.
	Locales map[string]string
}

// A Host is where Habits are read.
type Host struct {
	Getenv func(string) string
	// Root is "/", except in tests.
	Root string
}

// Habits reads the host. shell is the user's setting, if they have one.
func (h Host) Habits(shell string) Habits {
	habits := Habits{Shell: cmp.Or(shell, h.loginShell()), Locales: h.locales()}
	habits.Zone, habits.ZoneRule, habits.ZoneData = h.zone()
	return habits
}

// read is empty for what cannot be read, which then asks for nothing.
func (h Host) read(name string) []byte {
	file, _, _, _ := new(Reader).Read(filepath.Join(h.Root, name))
	return file.Content
}

// loginShell is empty for bash, which is most systems' default and so says nothing against an image's choice.
func (h Host) loginShell() string {
	shell := h.Getenv("SHELL")
	if shell == "" { // as under a service manager
		for line := range strings.Lines(string(h.read("/etc/passwd"))) {
			if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) == 7 && fields[2] == strconv.Itoa(os.Getuid()) {
				shell = cmp.Or(shell, fields[6])
			}
		}
	}
	if name, _, _ := strings.Cut(filepath.Base(shell), "-"); name != "bash" && slices.Contains(Shells, name) {
		return name
	}
	return ""
}

var (
	zoneName = lazy.Compile(`^[A-Za-z][\w+-]*(/[\w+-]+)*$`)
	zoneRule = lazy.Compile(`^([A-Za-z]{3,}|<[\w+-]+>)[+-]?\d[\w<>+:,./-]*$`)
	// zonePath finds the name in the path of a zone's file, on Linux and macOS.
	zonePath   = lazy.Compile(`/zoneinfo[^/]*/(?:posix/)?(.+)$`)
	localeName = lazy.Compile(`^([a-z]{2,3}_[A-Z]{2})(?:\.[\w-]+)?(@[a-z]+)?$`)
)

func (h Host) zone() (name, rule string, data []byte) {
	setting := cmp.Or(strings.TrimPrefix(h.Getenv("TZ"), ":"), "/etc/localtime")
	if filepath.IsAbs(setting) {
		data = h.read(setting)
		name = h.nameOfZone(setting, data)
	} else if data = h.zoneData(setting); data != nil || !zoneRule().MatchString(setting) {
		name = setting
	} else {
		return "", setting, nil
	}
	// The last line of a zone's file is its present rule.
	if text := bytes.TrimSuffix(data, []byte("\n")); zoneRule().Match(text[bytes.LastIndexByte(text, '\n')+1:]) {
		rule = string(text[bytes.LastIndexByte(text, '\n')+1:])
	}
	if rule == "UTC0" || name == "UTC" {
		return "", "", nil
	} else if !zoneName().MatchString(name) {
		return "", rule, nil
	}
	return name, rule, data
}

// nameOfZone follows a file's symlinks, or else asks Debian's record.
func (h Host) nameOfZone(file string, data []byte) string {
	link, _ := os.Readlink(filepath.Join(h.Root, file))
	target, _ := filepath.EvalSymlinks(filepath.Join(h.Root, file))
	for _, path := range []string{file, link, target} {
		if found := zonePath().FindStringSubmatch(path); found != nil {
			return found[1]
		}
	}
	if name := strings.TrimSpace(string(h.read("/etc/timezone"))); data != nil && bytes.Equal(h.zoneData(name), data) {
		return name
	}
	return ""
}

func (h Host) zoneData(name string) []byte {
	for _, dir := range []string{h.Getenv("TZDIR"), "/usr/share/zoneinfo", "/etc/zoneinfo"} {
		if dir != "" && zoneName().MatchString(name) {
			if data := h.read(filepath.Join(dir, name)); bytes.HasPrefix(data, []byte("TZif")) {
				return data
			}
		}
	}
	return nil
}

// locales names each locale in UTF-8, which is all that a pane shows. It never sets
// LC_ALL, which would override a project's own LANG.
func (h Host) locales() map[string]string {
	locales := map[string]string{}
	for _, name := range strings.Fields("LANG LC_ADDRESS LC_COLLATE LC_CTYPE LC_IDENTIFICATION LC_MEASUREMENT LC_MESSAGES LC_MONETARY LC_NAME LC_NUMERIC LC_PAPER LC_TELEPHONE LC_TIME") {
		value := cmp.Or(h.Getenv("LC_ALL"), h.Getenv(name))
		locale := ""
		if found := localeName().FindStringSubmatch(value); found != nil {
			locale = found[1] + ".UTF-8" + strings.TrimSuffix(found[2], "@euro")
		} else if language, _, _ := strings.Cut(value, "."); language == "C" || language == "POSIX" {
			locale = defaultLocale
		}
		if locale != "" && locale != cmp.Or(locales["LANG"], defaultLocale) {
			locales[name] = locale
		}
	}
	return locales
}

// defaultLocale is the guest's LANG.
const defaultLocale = "C.UTF-8"
