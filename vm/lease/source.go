package lease

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"cohort/vm/pipe"
	"cohort/vm/problem"
)

// A Source is where the user's own config says that a secret lives, in place of
// the vault. Exactly one field is set. It is read again at each renewal.
type Source struct {
	// Env is a variable in the daemon's environment.
	Env string `json:"env,omitempty"`
	// File is an absolute path.
	File string `json:"file,omitempty"`
	// Command is a program and its arguments. It prints the secret.
	Command []string `json:"command,omitempty"`
	// Google is the absolute path of Google's application default credentials. The secret is an access token of theirs.
	Google string `json:"google,omitempty"`
}

// Validate reports whether the source names exactly one place.
func (s Source) Validate() error {
	places := 0
	for _, length := range []int{len(s.Env), len(s.File), len(s.Command), len(s.Google)} {
		places += min(length, 1)
	}
	if places != 1 {
		return problem.New("a secret's source needs exactly one of env, file, command and google").Hint("Write, for example, command = [\"gh\", \"auth\", \"token\"]")
	}
	return nil
}

// String names the source. It leaves out a command's arguments, which can be secret too.
func (s Source) String() string {
	switch {
	case s.Env != "":
		return "variable " + s.Env
	case len(s.Command) > 0:
		return "command " + s.Command[0]
	case s.Google != "":
		return "Google account in " + s.Google
	}
	return "file " + s.File
}

func (s Source) read(ctx context.Context) (Secret, error) {
	var data []byte
	var err error
	switch {
	case s.Env != "":
		if data = []byte(os.Getenv(s.Env)); len(data) == 0 {
			return Secret{}, problem.New("the %s is not set in the daemon's environment", s).Hint("Export it, then run: cohort daemon stop")
		}
	case len(s.Command) > 0:
		data, err = output(ctx, s.Command)
	case s.Google != "":
		data, err = googleToken(ctx, s.Google)
	default:
		// Password managers offer named pipes, whose opening can block for ever.
		data, err = await(ctx, func() ([]byte, error) { return readStart(s.File) })
	}
	if err != nil {
		return Secret{}, problem.New("the %s gave no secret: %w", s, err).Hint("Fix it, or its entry under [secrets] in your config.toml")
	}
	secret, err := NewSecret(string(data))
	if err != nil {
		return Secret{}, fmt.Errorf("from the %s, %w", s, err)
	}
	return secret, nil
}

// output runs a command, with further variables, and returns what it prints.
func output(ctx context.Context, argv []string, env ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = "/" // never a project's folder, whose files could steer the command
	cmd.Env = append(os.Environ(), env...)
	var printed bytes.Buffer
	cmd.Stdout = &pipe.Limit{To: &printed, Left: 2 * MaxSecretBytes}
	cmd.WaitDelay = time.Second
	err := cmd.Run()
	if errors.Is(err, exec.ErrWaitDelay) {
		err = nil // it succeeded, and left an agent behind that holds the pipe
	}
	return printed.Bytes(), err
}

// isCostly reports whether a reading may open a dialog, or call a service.
func (s Source) isCostly() bool { return len(s.Command) > 0 || s.Google != "" }

// readStart reads enough of a file to tell that it is too long for a secret.
func readStart(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, 2*MaxSecretBytes))
}

// await runs a call that cannot be cancelled, and stops waiting when ctx ends.
func await[T any](ctx context.Context, call func() (T, error)) (T, error) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}
