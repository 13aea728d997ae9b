package buildstep

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"syscall"
)

// Serve does the Step that is on standard input. A Run that fails ends the process with its status.
func Serve() error {
	in, out := bufio.NewReaderSize(os.Stdin, 1<<16), bufio.NewWriterSize(os.Stdout, 1<<16)
	if os.Getppid() != 1 {
		return errors.New("only a sandbox's guest may start a step of a build")
	}
	line, err := in.ReadBytes('\n')
	var step Step
	if err := errors.Join(err, json.Unmarshal(line, &step), os.MkdirAll(Folder, 0o711)); err != nil {
		return err
	}
	syscall.Umask(0o022)
	switch {
	case step.Mark:
		err = mark()
	case step.Export:
		err = export(out)
	case step.Run != nil:
		err = step.Run.do()
	case step.Pack != nil:
		err = step.Pack.do(out)
	case step.Unpack != nil:
		if err = step.Unpack.do(in); err == nil {
			_, err = io.Copy(io.Discard, in) // the archive's padding
		}
	case step.TakeBack:
		err = takeBack()
	}
	return errors.Join(err, out.Flush())
}
