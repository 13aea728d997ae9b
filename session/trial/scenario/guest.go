package scenario

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"cohort/session/sandbox"
	"cohort/session/trial/schema"
	"cohort/vm/pipe"
	"cohort/vm/problem"
)

// output is what a program in the guest left.
type output struct {
	stdout, stderr string
	status         int
}

// outputTail gives the last words of a program, to follow a message.
func (o output) outputTail() string {
	lines := strings.Split(strings.TrimSpace(o.stdout+"\n"+o.stderr), "\n")
	text := ""
	for _, line := range lines[max(0, len(lines)-5):] {
		if line != "" {
			text += fmt.Sprintf("\n%.200s", line)
		}
	}
	return text
}

// capture runs a program within the scenario's limits.
func (t *attempt) capture(ctx context.Context, run func(context.Context, sandbox.Stdio) (int, error)) (output, error) {
	limit := time.Duration(t.scenario.Timeout)
	ctx, stop := context.WithTimeoutCause(ctx, limit, problem.New("it was ended after %s", limit).Hint("Raise timeout in the scenario, if it needs longer"))
	defer stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stdout := pipe.Head{Keep: schema.MaxOutputBytes, Full: func() { cancel(schema.ErrTooLarge) }}
	stderr := pipe.Head{Keep: schema.MaxOutputBytes}
	status, err := run(ctx, sandbox.Stdio{Out: &stdout, Err: &stderr})
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return output{stdout.String(), stderr.String(), status}, err
}

// sh runs a script in the sandbox's /workspace.
func (t *attempt) sh(ctx context.Context, stdin, script string, args ...string) (output, error) {
	return t.capture(ctx, func(ctx context.Context, stdio sandbox.Stdio) (int, error) {
		stdio.In = strings.NewReader(stdin)
		return t.m.Sandboxes.Exec(ctx, t.sandbox.Name, append([]string{"sh", "-c", script, "cohort"}, args...), stdio)
	})
}

// must turns a status other than 0 into an error.
func must(out output, err error) error {
	if err == nil && out.status != 0 {
		return fmt.Errorf("it failed with status %d%s", out.status, out.outputTail())
	}
	return err
}

// locate sets $file to the path in $1.
const locate = `case $1 in "~/"*) file=$HOME/${1#??} ;; /*) file=$1 ;; *) file=./$1 ;; esac; `

// write makes a file, with its folders. One that starts with #! can be run.
func (t *attempt) write(ctx context.Context, path, text string) error {
	script := locate + `mkdir -p "${file%/*}/" && cat >"$file"`
	if strings.HasPrefix(text, "#!") {
		script += ` && chmod +x "$file"`
	}
	if err := must(t.sh(ctx, text, script, path)); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

var errNoFile = errors.New("there is no such file")

// read returns a file's text, or with textless only whether anything has that path.
func (t *attempt) read(ctx context.Context, path string, textless bool) (string, error) {
	const missing = 44
	script := locate + fmt.Sprintf(`[ -e "$file" ] || [ -L "$file" ] || exit %d`, missing)
	if !textless {
		script += `; cat "$file"`
	}
	out, err := t.sh(ctx, "", script, path)
	if err == nil && out.status == missing {
		return "", errNoFile
	}
	return out.stdout, must(out, err)
}
