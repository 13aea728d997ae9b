package daemon

import (
	"errors"

	"cohort/session/changes"
	"cohort/session/ports"
	"cohort/session/workspace"
	"cohort/vm"
)

// ChangesRequest asks for a sandbox's changes.
type ChangesRequest struct {
	Sandbox string
	workspace.Query
}

// ApplyRequest has the ids of the changes that the user has seen.
type ApplyRequest struct {
	Sandbox string
	IDs     []string
	// Conflicts says how those among them are settled.
	Conflicts workspace.Resolution
}

// PathsRequest names files or folders of a sandbox, from the project's root.
type PathsRequest struct {
	Sandbox string
	Paths   []string
}

// BranchRequest has the caller's workspace.SigningEnv.
type BranchRequest struct {
	Sandbox string
	Env     []string
}

// ForwardRequest starts or stops the forwarding of a port.
type ForwardRequest struct {
	Sandbox string
	Port    int
	Stop    bool
}

// CallbackRequest has a sign-in's link, or the address at which it has ended.
type CallbackRequest struct{ Sandbox, Address string }

// Files and ports.
var (
	Changes = define("changes", func(c *call, in ChangesRequest) (workspace.Review, error) {
		return c.manager.Workspaces.Changes(c.reporting(), in.Sandbox, in.Query)
	})
	Apply = define("apply", func(c *call, in ApplyRequest) (workspace.Applied, error) {
		return c.manager.Workspaces.Apply(c.reporting(), in.Sandbox, in.IDs, in.Conflicts)
	})
	UndoApply = define("undo-apply", func(c *call, in PathsRequest) (workspace.Applied, error) {
		return c.manager.Workspaces.UndoApply(c.reporting(), in.Sandbox, in.Paths)
	})
	ApplyBranch = define("apply-branch", func(c *call, in BranchRequest) (workspace.Branch, error) {
		return c.manager.Workspaces.ApplyBranch(c.reporting(), in.Sandbox, in.Env)
	})
	Exclude = action("exclude", func(c *call, in PathsRequest) (err error) {
		for _, path := range in.Paths {
			err = errors.Join(err, c.manager.Workspaces.Exclude(c.reporting(), in.Sandbox, path))
		}
		return err
	})
	Losses = define("losses", func(c *call, name string) (changes.Losses, error) {
		return c.manager.Workspaces.Losses(c.reporting(), name), nil
	})
	Sync = define("sync", func(c *call, name string) (workspace.Synced, error) {
		return c.manager.Workspaces.Sync(c.reporting(), name)
	})
	SyncAll = define("sync-all", func(c *call, name string) (workspace.Synced, error) {
		return c.manager.Workspaces.SyncAll(c.reporting(), name)
	})
	CopyIn  = action("copy-in", func(c *call, in changes.Copy) error { return c.manager.Workspaces.CopyIn(c.reporting(), in) })
	CopyOut = action("copy-out", func(c *call, in changes.Copy) error { return c.manager.Workspaces.CopyOut(c.reporting(), in) })
	Forward = define("forward", func(c *call, in ForwardRequest) (ports.Port, error) {
		return c.manager.Ports.Forward(c.ctx, in.Sandbox, in.Port, !in.Stop)
	})
	SignIns     = define("sign-ins", func(c *call, name string) ([]string, error) { return c.manager.Ports.SignIns(c.ctx, name) })
	AwaitSignIn = action("await-sign-in", func(c *call, in CallbackRequest) error {
		wait, err := c.manager.Ports.AwaitSignIn(c.ctx, in.Sandbox, in.Address)
		if err != nil {
			return err
		}
		c.step(vm.Step{Text: "Waiting for your browser. Open the link now"})
		return wait()
	})
	EndSignIn = action("end-sign-in", func(c *call, in CallbackRequest) error {
		return c.manager.Ports.EndSignIn(c.ctx, in.Sandbox, "", in.Address)
	})
)
