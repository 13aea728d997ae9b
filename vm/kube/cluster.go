package kube

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"time"

	core "k8s.io/api/core/v1"

	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/kube/podimage"
)

// The pause between attempts that nobody asked for doubles from minPause to maxPause.
const minPause, maxPause = 250 * time.Millisecond, 10 * time.Second

// Options says how to use a cluster.
type Options struct {
	// Name is from FullName.
	Name string
	// Owner tells apart those who share the namespace. It is in hex.
	Owner string
	// Dir keeps what this machine knows of the cluster.
	Dir string
	// Images has the guests' images.
	Images *image.Cache
	// Binaries returns the folder with the binaries for a platform, such as linux-amd64.
	Binaries func(platform string) string
	// Kubeconfig returns the user's KUBECONFIG. If that does not lead to the cluster, the one of the install is used.
	Kubeconfig func() string
	Settings   func() Settings
	Changed    func() // hears that Trouble has changed
}

// Cluster is one namespace of a cluster, as a vm.Host. It is safe for concurrent use.
type Cluster struct {
	options Options
	images  *podimage.Store
	ctx     context.Context
	cancel  context.CancelFunc
	work    sync.WaitGroup
	probes  probes

	mu       sync.Mutex
	api      *api  // nil until the first answer
	attempts int   // how many have ended
	trouble  error // why the latest failed
	asked    chan struct{}
	watching bool
	failedAt time.Time                     // when a request last got no answer
	rewatch  func()                        // ends the watch, after which the kubeconfig is read again
	pods     map[string]*core.Pod          // the owner's, by name
	streams  map[string]*pod               // those that are connected
	busy     map[string]bool               // the claims that a call is using
	timers   map[string]context.CancelFunc // each ends the winding of one, by its name
	changed  chan struct{}                 // closed and replaced when any of these changes
}

// NewCluster does not connect. When ctx ends it makes no new connection; Close must still be called.
func NewCluster(ctx context.Context, options Options) *Cluster {
	c := &Cluster{
		options: options, images: podimage.NewStore(filepath.Join(options.Dir, "images.json")),
		asked: make(chan struct{}, 1), streams: map[string]*pod{}, busy: map[string]bool{},
		timers: map[string]context.CancelFunc{}, changed: make(chan struct{}),
	}
	c.ctx, c.cancel = context.WithCancel(ctx)
	return c
}

// Name is kube:CONTEXT/NAMESPACE.
func (c *Cluster) Name() string { return c.options.Name }

// Arch is the processor that the pod's image is for. It is empty until that is installed.
func (c *Cluster) Arch() string {
	installed, _ := c.images.Installed() // Probe reports it.
	return installed.Arch
}

// Trouble says why the API server is out of reach.
func (c *Cluster) Trouble() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.trouble
}

// Reach makes one attempt to connect, unless there is a connection.
func (c *Cluster) Reach(ctx context.Context) error {
	_, err := c.reach(ctx)
	return err
}

func (c *Cluster) reach(ctx context.Context) (a *api, trouble error) {
	c.mu.Lock()
	before := c.attempts
	if c.startWatching(); c.trouble != nil {
		select {
		case c.asked <- struct{}{}:
		default:
		}
	}
	c.mu.Unlock()
	err := c.await(ctx, func() bool {
		a, trouble = c.api, c.trouble
		return c.connected() || c.attempts > before
	})
	return a, errors.Join(err, trouble)
}

// KeepDialing blocks until there is a connection. It fails only when ctx or the Cluster ends.
func (c *Cluster) KeepDialing(ctx context.Context) error {
	if err := c.calmDown(ctx); err != nil {
		return err
	}
	return c.await(ctx, func() bool { c.startWatching(); return c.connected() })
}

// WaitConnected blocks until there is a connection. It does not dial.
func (c *Cluster) WaitConnected(ctx context.Context) error {
	if err := c.calmDown(ctx); err != nil {
		return err
	}
	return c.await(ctx, c.connected)
}

// calmDown paces those who try again. Requests can fail while the watch goes on, as with a token that has run out.
func (c *Cluster) calmDown(ctx context.Context) error {
	const calm = time.Second
	c.mu.Lock()
	left := time.Until(c.failedAt.Add(calm))
	c.mu.Unlock()
	if left <= 0 {
		return nil
	}
	return vm.Sleep(ctx, left)
}

func (c *Cluster) noteFailure() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failedAt = time.Now(); c.rewatch != nil {
		c.rewatch()
	}
}

// Close ends every connection. The pods run on.
func (c *Cluster) Close() {
	c.edit(c.cancel)
	c.work.Wait()
}

func (c *Cluster) connected() bool { return c.api != nil && c.trouble == nil }

// startWatching needs c.mu.
func (c *Cluster) startWatching() {
	if !c.watching {
		c.watching = c.background(c.keepWatching)
	}
}

// background runs work that Close waits for, unless it is too late. It needs c.mu.
func (c *Cluster) background(work func()) bool {
	if c.ctx.Err() != nil {
		return false
	}
	c.work.Go(work)
	return true
}

// current is the client of the latest connection. There must have been one.
func (c *Cluster) current() *api {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.api
}

// edit changes the state, and wakes those who wait on it.
func (c *Cluster) edit(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	close(c.changed)
	c.changed = make(chan struct{})
}

// await returns once holds does, which runs under c.mu.
func (c *Cluster) await(ctx context.Context, holds func() bool) error {
	for {
		c.mu.Lock()
		done, changed := holds(), c.changed
		c.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-c.ctx.Done():
			return fmt.Errorf("%w %s: %w", vm.ErrUnreachable, c.Name(), net.ErrClosed)
		}
	}
}
