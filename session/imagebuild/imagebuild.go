// Package imagebuild makes a project's image from its Dockerfile. Each stage runs in a
// throw-away sandbox with the project's rules. The host only plans the steps, passes
// files along, and takes the result in as it would a stranger's image.
//
// A Builder's one state is the set of builds under way. No goroutine outlives Prepare.
package imagebuild

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cohort/session/changes"
	"cohort/session/config"
	"cohort/session/dockerfile"
	"cohort/session/home"
	"cohort/session/hosts"
	"cohort/session/sandbox"
	"cohort/session/trial"
	"cohort/vm"
	"cohort/vm/guest/buildstep"
	"cohort/vm/image"
	"cohort/vm/pipe"
	"cohort/vm/problem"
)

// A Builder serves one session.
type Builder struct {
	Home       home.Home
	Trials     *trial.Trials
	Workspaces *changes.Workspaces

	// turns has a channel with room for one, by image, so that tasks which start together share a build.
	turns sync.Map
}

// A build is one call of Prepare.
type build struct {
	*Builder
	op       *sandbox.Operation
	settings config.BuildSettings
	cache    *image.Cache
	plan     dockerfile.Plan
	bases    map[string]image.Image
	files    *contextFiles
	// authority is the CA of every stage, so that one's roots still work when they are copied to another.
	authority vm.ID
	// running has the sandboxes of the stages that are still needed, by their number in the plan.
	running map[int]*stage
}

// Prepare implements sandbox.Images.
func (b *Builder) Prepare(ctx context.Context, op *sandbox.Operation) (string, error) {
	settings := op.Sandbox.Settings()
	if op.Sandbox.Record().Isolation.Tier == vm.TierProcess {
		return "", problem.New("the process back end runs the host's own tools, so it cannot use a Dockerfile").Hint("Remove [build], or choose another back end")
	}
	stored, _ := b.turns.LoadOrStore(settings.Image, make(chan struct{}, 1))
	turn := stored.(chan struct{})
	if len(turn) > 0 {
		op.Step("Waiting for another build of %s", settings.Build.Dockerfile)
	}
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	one := build{
		Builder: b, op: op, settings: settings.Build, cache: image.NewCache(b.Home.Cache), authority: vm.NewID(),
		bases: map[string]image.Image{}, running: map[int]*stage{},
	}
	img, err := one.run(ctx, settings.Image)
	if err != nil {
		return "", fmt.Errorf("cannot build the image: %w", err)
	}
	return img.Ref(), nil
}

func (b *build) run(ctx context.Context, ref string) (none image.Image, err error) {
	file, err := b.settings.ReadAccepted(b.op.Sandbox.Project.Dir)
	if err != nil {
		return none, err
	}
	if b.plan, err = file.Plan(func(name string) (v1.Config, error) { return b.pull(ctx, name) }); err != nil {
		return none, err
	}
	if b.files, err = b.gather(ctx); err != nil {
		return none, err
	}
	defer b.files.close()
	inputs := b.digest()
	if img, found := b.cache.Built(ref, inputs); found {
		return img, nil
	}
	defer func() {
		for i := range b.running {
			b.finish(i)
		}
	}()
	target := len(b.plan.Stages) - 1
	if _, err := b.stage(ctx, target); err != nil {
		return none, err
	}
	return b.save(ctx, target, ref, inputs)
}

// save takes in the whole layer first, so that no guest can keep the cache locked.
func (b *build) save(ctx context.Context, target int, ref, inputs string) (none image.Image, err error) {
	b.op.Step("Saving the image")
	layer, err := b.scratchFile()
	if err != nil {
		return none, err
	}
	defer layer.Close()
	limit := pipe.Limit{To: layer, Left: b.op.Sandbox.Settings().Resources.DiskBytes}
	if err := b.running[target].do(ctx, buildstep.Step{Export: true}, nil, &limit); limit.Overflowed() {
		return none, problem.New("its files take more than the sandbox's disk, with sparse ones at their full length").
			Hint("Raise disk under [sandbox]. useradd needs --no-log-init for a large id")
	} else if err != nil {
		return none, err
	}
	b.finish(target)
	img, err := b.cache.Add(ctx, ref, image.Build{
		Base: b.bases[b.plan.Stages[target].Image], Config: b.plan.Config, Inputs: inputs, Layer: io.NewSectionReader(layer, 0, math.MaxInt64),
	}, b.op.Progress)
	if err == nil {
		_ = hosts.PruneUnpacked(ctx, b.Home) // of the builds that Add has dropped; `cohort image prune` reports a failure
	}
	return img, err
}

func (b *build) pull(ctx context.Context, name string) (v1.Config, error) {
	img, config, err := b.cache.Base(ctx, name, b.op.Progress)
	b.bases[name] = img
	return config, err
}

// digest changes with whatever a build reads, but for the network.
func (b *build) digest() string {
	sum := sha256.New()
	// A Dockerfile may lie in two projects, whose rules and mirrors differ.
	_ = json.NewEncoder(sum).Encode([]any{b.op.Sandbox.Project.Dir, b.settings.Env, b.plan}) // It holds nothing that JSON cannot.
	for _, stage := range b.plan.Stages {
		fmt.Fprintln(sum, b.bases[stage.Image].ID)
	}
	sum.Write(b.files.digest)
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// stage returns the sandbox in which a stage's steps have run.
func (b *build) stage(ctx context.Context, i int) (*stage, error) {
	if s := b.running[i]; s != nil {
		return s, nil
	}
	planned := b.plan.Stages[i]
	s, err := b.start(ctx, planned.Image)
	if err != nil {
		return nil, err
	}
	b.running[i] = s
	if i == len(b.plan.Stages)-1 {
		err = s.do(ctx, buildstep.Step{Mark: true}, nil, io.Discard)
	}
	for _, step := range planned.Steps {
		if err == nil {
			err = b.step(ctx, s, step)
		}
	}
	return s, err
}

// finish removes a stage's sandbox. One that resists goes when the next daemon starts.
func (b *build) finish(i int) {
	b.Trials.Events.Report(b.op.Sandbox.Name, b.running[i].trial.Close())
	delete(b.running, i)
}

func (b *build) step(ctx context.Context, s *stage, step dockerfile.Step) (err error) {
	lent := false
	for _, c := range step.Copies {
		from := s
		if c.Stage != nil {
			if from, err = b.stage(ctx, *c.Stage); err != nil {
				return err
			}
		}
		b.op.Step("%s: %s", step.Place, step.Text)
		if err := b.copy(ctx, c, from, s); err != nil {
			return s.explain(step, err)
		}
		if lent = lent || c.To.Lend; c.Stage != nil {
			if from.copies++; from.copies == b.copiesFrom(*c.Stage) {
				b.finish(*c.Stage)
			}
		}
	}
	if step.Run != nil {
		b.op.Step("%s: %s", step.Place, step.Text)
		err = s.run(ctx, *step.Run)
	}
	if err == nil && lent {
		err = s.do(ctx, buildstep.Step{TakeBack: true}, nil, io.Discard)
	}
	return s.explain(step, err)
}

// copies lists every Copy of the plan.
func (b *build) copies() (all []dockerfile.Copy) {
	for _, stage := range b.plan.Stages {
		for _, step := range stage.Steps {
			all = append(all, step.Copies...)
		}
	}
	return all
}

func (b *build) copiesFrom(stage int) int {
	return len(slices.DeleteFunc(b.copies(), func(c dockerfile.Copy) bool { return c.Stage == nil || *c.Stage != stage }))
}
