package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"cohort/session/daemon"
	"cohort/session/launch"
	"cohort/session/trial/schema"
	"cohort/vm/problem"
)

// readSchema also takes a pipe, as from <(python model.py).
func readSchema(path string) (*schema.Schema, error) {
	const limit = 1 << 20
	file, err := os.Open(path)
	var data []byte
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, limit+1))
	}
	if err != nil {
		return nil, problem.New("cannot read the schema: %w", err).Hint("Name a file on the host that holds a JSON Schema")
	}
	if len(data) > limit {
		return nil, problem.New("%s is larger than %d MiB", path, limit>>20).Hint("Leave out the definitions that the schema does not use")
	}
	parsed, err := schema.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return parsed, nil
}

// runChecked holds a command's output back until it has ended well, and fits the schema.
func (a *app) runChecked(ctx context.Context, options launch.RunOptions, wanted *schema.Schema) error {
	var output []byte
	err := callWithOutput(ctx, a, daemon.Run, options, func(from io.Reader) (err error) {
		if output, err = io.ReadAll(io.LimitReader(from, schema.MaxOutputBytes+1)); len(output) > schema.MaxOutputBytes {
			return schema.ErrTooLarge
		}
		return err
	})
	if status, ok := errors.AsType[exitStatus](err); ok && len(output) > 0 {
		warn(fmt.Sprintf("the command failed with status %d, so its output was not released", int(status)))
	}
	if err == nil {
		err = wanted.Check(output)
	}
	if err != nil {
		return err
	}
	return relay(os.Stdout, bytes.NewReader(output))
}
