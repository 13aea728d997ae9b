package bring

import (
	"net/url"
	"path"
	"slices"
	"strings"

	"cohort/session/personal/keyscan"
	"cohort/session/personal/settings"
	"cohort/vm/lazy"
)

// A key can stand anywhere in a command line or an address, in any form. So a server is
// brought only if each word of them is of a kind that is listed here.

var (
	// runners take the name of a package or of an image.
	runners      = strings.Fields("npx bunx pnpx pnpm yarn bun deno uvx uv pipx python python3 docker podman")
	interpreters = strings.Fields("sh bash zsh node python python3 ruby perl")
	plainWords   = strings.Fields(". /workspace /tmp run dlx exec x tool mcp serve server start stdio mcp-server start-mcp-server")
	// bareFlags take no value, or else the package. A value is kept only for the others here.
	bareFlags  = strings.Fields("-y --yes -q --quiet -i --rm --init -m --stdio")
	valueFlags = strings.Fields("--transport --browser --context --mode --log-level --toolsets --caps --python --from --with --package")

	serverFields = strings.Fields(`type enabled disabled required timeout trust description includeTools excludeTools tools
		enabled_tools disabled_tools startup_timeout_sec startup_timeout_ms tool_timeout_sec`)

	flag        = lazy.Compile(`^(-[a-zA-Z]|--[a-z]+(-[a-z]+)*)$`)
	programName = lazy.Compile(`^[a-z][a-z-]*\d?$`)
	packageName = lazy.Compile(`^@?[a-z][a-z0-9._,/-]*((@|:|==)(latest|next|v?\d[\d.]*))?$|^3\.\d+$`)
	variable    = lazy.Compile(`^[A-Z]+(_[A-Z]+\d?)+$`)
	// reference names a variable, which the sandbox may have as a lease.
	reference = lazy.Compile(`^(Bearer )?(\$\{\w+\}|\$[A-Z_]+|\{env:\w+\})$`)
	plainHost = lazy.Compile(`^([a-z][a-z-]{0,19}\d{0,3}\.)+[a-z]+$`)
	plainPath = lazy.Compile(`^(/(mcp|sse|api|http|stream|docs|readonly|oauth|v\d+))*/?$`)
)

// server returns an MCP server without its keys, or nil if it would not be the same one without them.
func (f *filter) server(at []string, value any) any {
	table, _ := value.(*settings.Table)
	launch, whole := f.launch(table)
	if !whole {
		f.omit(at, "it may hold a key, or need this machine")
		return nil
	}
	return orNothing(f.each(at, table, func(field []string, value any) any {
		name := field[len(field)-1]
		inner, isTable := value.(*settings.Table)
		switch text, _ := value.(string); {
		case launch[name] != nil:
			return launch[name]
		case slices.Contains(serverFields, name):
			return f.plain(field, value)
		case name == "bearer_token_env_var" && variable().MatchString(text):
			return text
		case isTable && slices.Contains([]string{"env", "environment", "headers", "http_headers"}, name):
			return orNothing(f.each(field, inner, f.serverVariable))
		}
		f.omit(field, whyKey)
		return nil
	}))
}

func (f *filter) serverVariable(at []string, value any) any {
	if text, _ := value.(string); reference().MatchString(text) && !keyscan.MayHoldKey(strings.TrimPrefix(text, "Bearer ")) || slices.Contains([]string{"true", "false", "0", "1"}, text) {
		return text
	}
	f.omit(at, whyKey)
	return nil
}

// launch returns the fields that say how a server is started or reached.
func (f *filter) launch(server *settings.Table) (fields map[string]any, ok bool) {
	fields = map[string]any{}
	for _, name := range []string{"url", "httpUrl"} {
		if address, found := server.Get(name); found {
			if text, _ := address.(string); !isPlainAddress(text) {
				return nil, false
			}
			fields[name] = address
		}
	}
	command, hasCommand := server.Get("command")
	if !hasCommand {
		return fields, true
	}
	args, hasArgs := server.Get("args")
	list, _ := args.([]any)
	words, isOneList := command.([]any)
	if !isOneList {
		words = append([]any{command}, list...)
	}
	if words, ok = plainCommand(words); isOneList {
		fields["command"] = words
	} else if ok {
		if fields["command"] = words[0]; hasArgs {
			fields["args"] = words[1:]
		}
	}
	return fields, ok
}

func isPlainAddress(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "https" || u.Scheme == "http") && text == u.Scheme+"://"+u.Host+u.Path &&
		plainHost().MatchString(u.Hostname()) && plainPath().MatchString(u.Path)
}

// plainCommand returns a command as a sandbox would run it, if no word of it can be a key.
func plainCommand(words []any) ([]any, bool) {
	if len(words) == 0 {
		return nil, false
	}
	program, _ := words[0].(string)
	isRunner := slices.Contains(runners, path.Base(program))
	if isRunner {
		program = path.Base(program)
	}
	return append([]any{program}, words[1:]...), programName().MatchString(program) && plainArguments(words[1:], isRunner)
}

// plainArguments allows one package's name among them if takesPackage.
func plainArguments(words []any, takesPackage bool) bool {
	lastFlag := ""
	for _, item := range words {
		word, _ := item.(string)
		if name, value, found := strings.Cut(word, "="); found && flag().MatchString(name) {
			lastFlag, word = name, value
		}
		switch {
		case flag().MatchString(word) && !keyscan.IsKeyName(lastFlag):
			if lastFlag = word; slices.Contains(bareFlags, word) {
				lastFlag = ""
			}
			continue
		case keyscan.MayHoldKey(word):
			return false
		case reference().MatchString(word), slices.Contains(plainWords, word), isPlainAddress(word):
		case lastFlag == "-e" && variable().MatchString(word):
		case slices.Contains(valueFlags, lastFlag) && packageName().MatchString(word):
		case lastFlag == "" && takesPackage && packageName().MatchString(word):
			takesPackage = false
		default:
			return false
		}
		lastFlag = ""
	}
	return true
}

// scriptCommand returns a shell command as a sandbox would run it, if it only runs a script
// that is brought. Any other may need the host, and a hook that fails can block every tool.
func (f *filter) scriptCommand(command string) (string, bool) {
	words, start := strings.Fields(command), 0
	if len(words) > 1 && slices.Contains(interpreters, path.Base(words[0])) {
		words[0], start = path.Base(words[0]), 1
	}
	if len(words) == 0 {
		return "", false
	}
	var args []any
	for _, word := range words[start+1:] {
		args = append(args, word)
	}
	script := strings.NewReplacer(`"`, "", "'", "", "${HOME}", "~", "$HOME", "~").Replace(words[start])
	for name := range f.Result.Files {
		if script == "~/"+name || script == f.onHost(name) {
			words[start] = "~/" + name
			return strings.Join(words, " "), plainScript().MatchString(name) && plainArguments(args, false)
		}
	}
	return "", false
}

var plainScript = lazy.Compile(`^[\w./-]+$`)
