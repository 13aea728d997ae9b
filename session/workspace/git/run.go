// Package git runs the host's git for the workspace: its commands, its objects,
// its line merge and its attributes. It knows nothing of sandboxes.
//
// A repository's config can name programs. Every command runs with the monitor,
// hooks and all transports off. Only Clean and a signed Commit start a program
// of the user's, which is their filter or their signer.
//
// It starts no goroutine. An Objects keeps one child process until it is closed.
package git

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"

	"cohort/vm/lazy"
	"cohort/vm/problem"
	"cohort/vm/safetext"
)

// A Runner runs git in one folder.
type Runner struct {
	Dir string
	Env []string
	// Config has key=value settings that go before the repository's own.
	Config []string
}

// With returns a Runner that has more variables.
func (g Runner) With(env ...string) Runner {
	g.Env = slices.Concat(g.Env, env)
	return g
}

// userVariables say where the user's own settings are.
var userVariables = []string{"GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"}

// Command prepares a command whose streams the caller joins.
func (g Runner) Command(ctx context.Context, args ...string) *exec.Cmd {
	options := []string{"--no-pager", "--no-optional-locks", "-c", "core.fsmonitor=", "-c", "core.hooksPath=" + os.DevNull}
	for _, setting := range g.Config {
		options = append(options, "-c", setting)
	}
	cmd := exec.CommandContext(ctx, "git", append(options, args...)...)
	cmd.Dir = g.Dir
	// The daemon may have been started from a hook, with GIT_DIR and its like set.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		return strings.HasPrefix(name, "GIT_") && !slices.Contains(userVariables, name)
	})
	cmd.Env = slices.Concat(cmd.Env, []string{"LC_ALL=C", "GIT_ALLOW_PROTOCOL=", "GIT_NO_LAZY_FETCH=1"}, g.Env)
	return cmd
}

// Stream runs a command with its output going to stdout. Status 1 with no message
// is how git answers "none", and is no error.
func (g Runner) Stream(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	cmd := g.Command(ctx, args...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, &stderr
	err := cmd.Run()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return problem.New("git is not installed, and Cohort asks it which files to copy").Hint("Run: sudo apt-get install git")
	case err == nil, cmd.ProcessState.ExitCode() == 1 && onlyWarnings(stderr.String()):
		return nil
	}
	return g.Failure(args[0], err, stderr.String())
}

// Run returns a command's output, which is not nil after a success.
func (g Runner) Run(ctx context.Context, stdin io.Reader, args ...string) ([]byte, error) {
	stdout := bytes.NewBuffer([]byte{})
	if err := g.Stream(ctx, stdin, stdout, args...); err != nil {
		return nil, err
	}
	return stdout.Bytes(), nil
}

func onlyWarnings(stderr string) bool {
	return !strings.Contains(stderr, "fatal: ") && !strings.Contains(stderr, "error: ")
}

// Failure passes on git's words, which often hold the way out, as plain text.
func (g Runner) Failure(command string, err error, stderr string) error {
	words := safetext.Lines(strings.TrimSpace(stderr))
	if words == "" {
		words = problem.Text(err)
	}
	return fmt.Errorf("git %s failed in %q: %s", command, g.Dir, words)
}

// Line returns a command's one line of output.
func (g Runner) Line(ctx context.Context, args ...string) (string, error) {
	out, err := g.Run(ctx, nil, args...)
	return strings.TrimSuffix(string(out), "\n"), err
}

// Lines returns the lines of a command's output, and gives it input in the same form.
func (g Runner) Lines(ctx context.Context, input []string, args ...string) ([]string, error) {
	return g.exchange(ctx, "\n", input, args)
}

// Records is Lines for records that end in a NUL.
func (g Runner) Records(ctx context.Context, input []string, args ...string) ([]string, error) {
	return g.exchange(ctx, "\x00", input, args)
}

func (g Runner) exchange(ctx context.Context, end string, input, args []string) ([]string, error) {
	var stdin bytes.Buffer
	for _, record := range input {
		stdin.WriteString(record + end)
	}
	out, err := g.Run(ctx, &stdin, args...)
	records := strings.Split(string(out), end)
	return records[:len(records)-1], err
}

var objectID = lazy.Compile(`^[0-9a-f]{40}([0-9a-f]{24})?$`)

// IsID reports whether text is the whole id of an object.
func IsID(text string) bool { return objectID().MatchString(text) }

// IDs returns the ids among the words of text.
func IDs(text string) []string {
	return slices.DeleteFunc(strings.Fields(text), func(word string) bool { return !IsID(word) })
}

// Not spells the commits as revisions whose history a walk leaves out.
func Not(commits ...string) (revisions []string) {
	for _, commit := range commits {
		if commit != "" {
			revisions = append(revisions, "^"+commit)
		}
	}
	return revisions
}

// IsAncestor reports whether the history of tip has the commit. One that is missing is in none.
func (g Runner) IsAncestor(ctx context.Context, commit, tip string) bool {
	return commit != "" && tip != "" && g.Command(ctx, "merge-base", "--is-ancestor", commit, tip).Run() == nil
}

// Existing returns those of the ids whose objects the repository has.
func (g Runner) Existing(ctx context.Context, ids []string) (map[string]bool, error) {
	existing := map[string]bool{}
	if len(ids) == 0 {
		return existing, nil
	}
	answers, err := g.Lines(ctx, ids, "cat-file", "--batch-check=%(objectname)")
	for _, answer := range answers {
		if IsID(answer) {
			existing[answer] = true
		}
	}
	return existing, err
}
