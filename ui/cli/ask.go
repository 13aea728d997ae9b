package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"

	"cohort/vm/problem"
)

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// confirm returns nil if the user agrees, at the terminal or with --yes.
func (a *app) confirm(ctx context.Context, question string) error {
	if a.yes {
		return nil
	}
	if !isTerminal(os.Stdin) {
		return problem.New("%s", question).Hint("There is no terminal to ask on. Add --yes to agree")
	}
	fmt.Fprintf(os.Stderr, "%s [y/N] ", safeLines(question))
	answer, err := readUntilSignal(ctx, func() ([]byte, error) { return bufio.NewReader(os.Stdin).ReadBytes('\n') })
	if err != nil {
		fmt.Fprintln(os.Stderr)
	}
	if word := strings.ToLower(strings.TrimSpace(string(answer))); word != "y" && word != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

// readUntilSignal gives up on a blocking read when ctx ends, as the program is about to.
func readUntilSignal(ctx context.Context, read func() ([]byte, error)) ([]byte, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
