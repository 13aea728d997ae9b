package daemon

import (
	"context"
	"errors"
	"os"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"cohort/session/sandbox"
)

// build identifies a binary on disk.
type build struct {
	Path     string    `json:"path"`
	Modified time.Time `json:"modified"`
	// Committed is the time of its source's last commit, if that is known.
	Committed time.Time `json:"committed,omitzero"`
}

func thisBuild() (build, error) {
	path, err := os.Executable()
	if err != nil {
		return build{}, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return build{}, err
	}
	b := build{Path: path, Modified: info.ModTime()}
	source, _ := debug.ReadBuildInfo()
	for _, setting := range source.Settings {
		if setting.Key == "vcs.time" {
			b.Committed, err = time.Parse(time.RFC3339, setting.Value)
		}
	}
	return b, err
}

// replaces is true of a binary that was put in the running one's place, and of a
// later release from anywhere. Two that are installed side by side never take turns.
func (b build) replaces(running build) bool {
	if b.Path == running.Path {
		return !b.Modified.Equal(running.Modified)
	}
	return !running.Committed.IsZero() && b.Committed.After(running.Committed)
}

// makeWay stops only a daemon that the client replaces, so that of two clients
// that take over at once, neither stops the other's. It too is in every version.
var makeWay = action("make-way", func(c *call, client build) error {
	if !client.replaces(c.build) {
		return nil
	}
	return c.manager.Sandboxes.HandOver(c.ctx, sandbox.Upgrade{Progress: c.step, RunsCommand: func() bool { return c.commands.Load() > 0 }, Stop: c.stop})
})

// takeOver ends an outdated daemon, once its sandboxes' requests under way have
// ended. Sandboxes outlive it. If ctx ends first, the daemon stays.
func (c Client) takeOver(ctx context.Context) error {
	self, err := thisBuild()
	if err != nil {
		return err
	}
	// An error means that it is going anyway.
	if _, _ = makeWay.call(ctx, Client{Home: c.Home, OnEvent: c.OnEvent}, self, c.dialRunning); ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return c.awaitEnd(ctx)
}

// requestWasUnread reports that a daemon ended before it had read the request, so that
// sending it again does nothing twice. Only then is a socket reset, not closed.
func (c Client) requestWasUnread(err error) bool {
	return c.Resized == nil && (errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE))
}
