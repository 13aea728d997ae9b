//go:build linux

package container

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"

	"cohort/vm/diskguard"
	"cohort/vm/hostproc"
)

// container is what a guard needs to know of a box.
type container struct {
	Engine Engine
	Name   string
}

var guardKind = diskguard.Define("engine", func(post diskguard.Post[container]) (diskguard.Subject, error) {
	ctx, e, name := context.Background(), post.Argument.Engine, post.Argument.Name
	storage := "{{.Store.GraphRoot}}"
	if filepath.Base(e.Program) == "docker" {
		storage = "{{.DockerRootDir}}"
	}
	dir, err := e.run(ctx, nil, "info", "--format", storage)
	paused := false
	return diskguard.Subject{
		Dir: dir,
		Freeze: func() (err error) {
			if !paused {
				err = e.do(ctx, "pause", name)
				paused = err == nil
			}
			return err
		},
		Thaw: func() error {
			paused = false
			return e.unpause(ctx, name)
		},
		Measure: func(ctx context.Context) (diskguard.Usage, error) {
			size, err := e.size(ctx, name)
			return diskguard.Usage{Bytes: size}, err
		},
	}, err
})

// guard has m's disk guarded. With a limit of 0, a guard that is there keeps its own.
func (m *boxMachine) guard(ctx context.Context, diskBytes int64) error {
	b := m.box
	out, err := b.Engine.run(ctx, nil, "container", "inspect", "--format", "{{.State.Pid}}", b.name())
	if err != nil {
		return err
	}
	pid, _ := strconv.Atoi(out) // There is no process 0.
	process, err := hostproc.Identify(pid)
	if err != nil {
		return fmt.Errorf("cannot find the container's process, as %s must run on this machine: %w", b.Engine.Program, err)
	}
	m.Watch, err = guardKind.Watch(m.life, diskguard.Post[container]{Dir: b.dir, Process: process, DiskBytes: diskBytes, Argument: container{b.Engine, b.name()}})
	return err
}

// size is what the container called name has written.
func (e Engine) size(ctx context.Context, name string) (int64, error) {
	size, err := e.run(ctx, nil, "container", "inspect", "--size", "--format", "{{.SizeRw}}", name)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(size, 10, 64)
}

func (e Engine) unpause(ctx context.Context, name string) error {
	if state, err := e.state(ctx, name); state != "paused" {
		return err
	}
	return e.do(ctx, "unpause", name)
}
