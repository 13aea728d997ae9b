package workspace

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
)

// git runs the host's git in one folder.
//
// A repository's config can name programs, and none may run. So the user's
// repository only ever meets commands that read refs, the index, ignore rules
// and objects, with the monitor, hooks and every transport off. Whatever else
// is needed happens in a copy that has no config of the user's.
type git struct {
	dir string
	env []string
}

func (g git) command(ctx context.Context, args ...string) *exec.Cmd {
	safe := []string{"--no-pager", "--no-optional-locks", "-c", "core.fsmonitor=", "-c", "core.hooksPath=" + os.DevNull}
	cmd := exec.CommandContext(ctx, "git", append(safe, args...)...)
	cmd.Dir = g.dir
	// The daemon may have been started from a hook, with GIT_DIR and its like set.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		return strings.HasPrefix(name, "GIT_") && !slices.Contains(userGitVariables, name)
	})
	cmd.Env = append(cmd.Env, "LC_ALL=C", "GIT_ALLOW_PROTOCOL=", "GIT_NO_LAZY_FETCH=1")
	cmd.Env = append(cmd.Env, g.env...)
	return cmd
}

// userGitVariables say where the user's own settings are.
var userGitVariables = []string{"GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"}

// run returns a command's output, which is not nil after a success. Status 1
// with no message is how git answers "none", and is no error.
func (g git) run(ctx context.Context, stdin io.Reader, args ...string) ([]byte, error) {
	cmd := g.command(ctx, args...)
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, &stdout, &stderr
	err := cmd.Run()
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return nil, errors.New("git is not installed, and Cohort asks it which files to copy\nRun: sudo apt-get install git")
	case err == nil, cmd.ProcessState.ExitCode() == 1 && onlyWarnings(stderr.String()):
		return append([]byte{}, stdout.Bytes()...), nil
	}
	return nil, g.failure(args[0], err, stderr.String())
}

func onlyWarnings(stderr string) bool {
	return !strings.Contains(stderr, "fatal: ") && !strings.Contains(stderr, "error: ")
}

// failure passes on git's words, which often hold the way out, as plain text.
func (g git) failure(command string, err error, stderr string) error {
	words := strings.Map(func(r rune) rune {
		if r != '\n' && (r < ' ' || r >= 0x7f && r <= 0x9f) {
			return ' '
		}
		return r
	}, strings.TrimSpace(stderr))
	if words == "" {
		words = err.Error()
	}
	return fmt.Errorf("git %s failed in %q: %s", command, g.dir, words)
}

// line returns a command's one line of output.
func (g git) line(ctx context.Context, args ...string) (string, error) {
	out, err := g.run(ctx, nil, args...)
	return strings.TrimSuffix(string(out), "\n"), err
}

// records returns the NUL-terminated records of a command's output, and gives
// it input in the same form.
func (g git) records(ctx context.Context, input []string, args ...string) ([]string, error) {
	var stdin bytes.Buffer
	for _, record := range input {
		stdin.WriteString(record + "\x00")
	}
	out, err := g.run(ctx, &stdin, args...)
	records := strings.Split(string(out), "\x00")
	return records[:len(records)-1], err
}

// InRepository reports whether a project is under git.
func InRepository(ctx context.Context, project string) bool {
	_, err := openRepo(ctx, project, ".")
	return !errors.Is(err, errNoRepo)
}

// GitIdentity returns environment variables that give git in a sandbox the name
// and email which the user has in this project. With neither set, or no git,
// there are none.
func GitIdentity(ctx context.Context, project string) []string {
	var env []string
	count := 0
	for _, key := range []string{"user.name", "user.email"} {
		if value, err := (git{dir: project}).line(ctx, "config", "--get", key); err == nil && value != "" {
			env = append(env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", count, key), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", count, value))
			count++
		}
	}
	if count == 0 {
		return nil
	}
	return append(env, fmt.Sprintf("GIT_CONFIG_COUNT=%d", count))
}
