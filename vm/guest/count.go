package guest

import (
	"bufio"
	"errors"
	"fmt"
	"os"

	"cohort/vm/link"
)

// CountLines is the program of the host's self-test. It answers each line of input with
// how many it has had, by its own memory and by a file in its folder.
func CountLines() error {
	file, err := os.OpenFile("count", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	for n, lines := 1, bufio.NewScanner(os.Stdin); lines.Scan(); n++ {
		_, writeErr := file.WriteString(".")
		written, err := os.ReadFile(file.Name())
		if err := errors.Join(writeErr, err, file.Sync()); err != nil {
			return err
		}
		fmt.Printf(link.CountFormat+"\n", n, len(written))
	}
	return nil
}
