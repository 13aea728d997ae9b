package changes

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"cohort/session/sandbox"
	"cohort/session/workspace"
	"cohort/session/workspace/ledger"
	"cohort/vm"
)

// ledger is the place of the last state that a machine and its project agreed
// on. It is copied and collected with the machine.
func (w *Workspaces) ledger(machine vm.ID) ledger.Place {
	in := func(folder string) string { return filepath.Join(w.Home.Workspaces(), folder, string(machine)) }
	return ledger.Place{Log: in("ledgers"), Contents: in("contents")}
}

// CopyLedger implements sandbox.Files.
func (w *Workspaces) CopyLedger(from, to vm.ID) error {
	return ledger.Copy(w.ledger(from), w.ledger(to))
}

// RemoveLedger implements sandbox.Files.
func (w *Workspaces) RemoveLedger(machine vm.ID) error { return ledger.Remove(w.ledger(machine)) }

// undoFolder holds what a sandbox's applies replaced.
func (w *Workspaces) undoFolder(name string) string {
	return filepath.Join(w.Home.Workspaces(), "undo", name)
}

// Forget deletes what a removed sandbox's applies replaced.
func (w *Workspaces) Forget(sb *sandbox.Sandbox) error { return os.RemoveAll(w.undoFolder(sb.Name)) }

// CleanUp deletes what the last daemon has left behind.
func (w *Workspaces) CleanUp() error {
	undos, _ := os.ReadDir(w.undoFolder("")) // There is none before the first apply.
	for _, undo := range undos {
		if !w.Sandboxes.Has(undo.Name()) {
			w.Events.Report("", os.RemoveAll(w.undoFolder(undo.Name())))
		}
	}
	return errors.Join(os.RemoveAll(w.Home.Scratch()), os.Mkdir(w.Home.Scratch(), 0o700))
}

// Pack implements sandbox.Files.
func (w *Workspaces) Pack(ctx context.Context, op *sandbox.Operation, machine vm.ID) (copyIn func() error, finish func()) {
	const ahead = 1 << 20 // bytes; a larger project then waits for the guest
	ctx, cancel := context.WithCancel(ctx)
	sb := op.Sandbox
	archive, packer := io.Pipe()
	var report workspace.Report
	var packing sync.WaitGroup
	packing.Go(func() {
		buffer := bufio.NewWriterSize(packer, ahead)
		var err error
		if report, err = workspace.Pack(ctx, buffer, sb.Settings().Files, w.options(sb, machine)); err == nil {
			err = buffer.Flush()
		}
		packer.CloseWithError(err)
	})
	finish = func() { cancel(); archive.Close(); packing.Wait() }
	return func() error {
		op.Step("Copying the project in")
		if err := sb.Conn().Unpack(ctx, ".", func(to io.Writer) error { _, err := io.Copy(to, archive); return err }); err != nil {
			return fmt.Errorf("cannot copy the project in: %w", err)
		}
		finish()
		for _, warning := range report.Warnings() {
			op.Warn("%s", warning)
		}
		return nil
	}, finish
}
