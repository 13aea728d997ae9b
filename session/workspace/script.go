package workspace

import (
	"context"
	"fmt"
	"io"

	"cohort/vm/link"
	"cohort/vm/pipe"
)

// inGuest runs a shell script in /workspace. If that fails, the error quotes its last words.
func (p *Pair) inGuest(ctx context.Context, script string, args []string, in io.Reader, out io.Writer) error {
	var words pipe.Tail // git may warn of every file before it says what is wrong.
	status, err := p.Guest.Exec(ctx, link.Command{Argv: append([]string{"sh", "-ec", script, "sh"}, args...), Stdin: in, Stdout: out, Stderr: &words})
	if err == nil && status != 0 {
		return fmt.Errorf("%q", words.Lines(3))
	}
	return err
}
