package session

import (
	"context"
	"errors"

	"cohort/vm/link"
)

// peek lets look at a sandbox's guest, in whatever state that is. One that does not
// run is woken with no network, lease, pane or start command, and then put back.
func (op *operation) peek(ctx context.Context, look func(context.Context, *connection) error) (err error) {
	sb := op.sb
	switch {
	case sb.conn != nil:
		return look(ctx, sb.conn)
	case sb.machine != nil, sb.record.Machine == "":
		return sb.notRunning()
	}
	if err := op.prepareToPeek(ctx); err != nil {
		return err
	}
	wasSuspended := sb.state == Suspended
	if err := op.launch(sb.record.Machine); err != nil {
		return err
	}
	defer func() {
		if !wasSuspended {
			op.halt()
		} else if failure := op.suspend(); failure != nil {
			op.disconnect() // It runs on, so it must not be left without its network.
			err = errors.Join(err, failure, op.start(op.ctx))
		}
	}()
	if err := op.connectThrough(nil, link.Setup{Hostname: sb.name}); err != nil {
		return err
	}
	op.step("Looking at its files")
	return op.abortably(ctx, func(ctx context.Context) error { return look(ctx, sb.conn) })
}

func (op *operation) prepareToPeek(ctx context.Context) error {
	if err := op.checkTrust(ctx); err != nil {
		return err
	}
	if err := op.grantNetwork(op.sb); err != nil { // That loads its settings.
		return err
	}
	if _, err := op.grantCredentials(op.sb); err != nil { // They stay lapsed.
		return err
	}
	if err := op.checkIsolation(ctx, op.settings(op.sb).MinTier); err != nil {
		return err
	}
	return op.refreshMounts(ctx)
}

// halt ends a machine that was only peeked at. What was written to it is on its disk already.
func (op *operation) halt() {
	if op.sb.conn != nil {
		_ = op.shutDown() // It is switched off in any case.
	}
	op.powerOff()
}
