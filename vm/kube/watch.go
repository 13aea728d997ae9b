package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"

	"cohort/vm"
)

// watchLasts bounds the time for which a watch that has gone deaf is believed.
const watchLasts = 5 * time.Minute

// keepWatching keeps c.pods up to date. Whether it can is whether the cluster is in reach.
func (c *Cluster) keepWatching() {
	for pause := time.Duration(0); c.ctx.Err() == nil; pause = min(max(2*pause, minPause), maxPause) {
		a, list, err := c.listPods()
		if c.ctx.Err() != nil {
			return
		}
		c.noteAttempt(a, list, err)
		if began := time.Now(); err == nil {
			if c.follow(a, list.ResourceVersion); time.Since(began) > maxPause {
				pause = 0
			}
			pause = min(pause, time.Second) // One that ends at once is no reason to hurry, but pods must not go unseen for long.
		}
		select {
		case <-time.After(pause):
		case <-c.asked:
		case <-c.ctx.Done():
		}
	}
}

func (c *Cluster) listPods() (a *api, list core.PodList, err error) {
	if a, err = c.dial(); err == nil {
		err = a.list(c.ctx, pods, c.owned(), &list)
	}
	if err != nil && !errors.Is(err, vm.ErrUnreachable) {
		err = fmt.Errorf("%w %s: %w", vm.ErrUnreachable, c.Name(), err)
	}
	return a, list, err
}

func (c *Cluster) noteAttempt(a *api, list core.PodList, err error) {
	defer c.options.Changed()
	c.edit(func() {
		if c.attempts, c.trouble = c.attempts+1, err; err != nil {
			return
		}
		before := c.pods
		c.api, c.pods = a, map[string]*core.Pod{}
		for i := range list.Items {
			c.notePod(&list.Items[i])
		}
		for name, old := range before {
			if now := c.pods[name]; now == nil || now.UID != old.UID {
				c.noteEnd(old, errDeleted)
			}
		}
	})
}

// follow applies changes until the watch ends. The list that comes next says why.
func (c *Cluster) follow(a *api, version string) {
	ctx, cancel := context.WithTimeout(c.ctx, watchLasts)
	defer cancel()
	c.edit(func() { c.rewatch = cancel })
	stream, err := a.request(http.MethodGet, pods).Param("labelSelector", c.owned()).Param("watch", "true").Param("resourceVersion", version).Stream(ctx)
	if err != nil {
		return
	}
	defer stream.Close()
	for decoder := json.NewDecoder(stream); ; {
		var event struct {
			Type   watch.EventType
			Object *core.Pod
		}
		if decoder.Decode(&event) != nil || event.Type == watch.Error || event.Object == nil {
			return
		}
		c.edit(func() {
			if c.notePod(event.Object); event.Type == watch.Deleted {
				delete(c.pods, event.Object.Name)
				c.noteEnd(event.Object, errDeleted)
			}
		})
	}
}

// notePod needs c.mu.
func (c *Cluster) notePod(object *core.Pod) {
	object.ManagedFields = nil // They are half of its size.
	c.pods[object.Name] = object
	if cause := whyEnded(object); cause != nil {
		c.noteEnd(object, cause)
	}
}

// noteEnd needs c.mu.
func (c *Cluster) noteEnd(object *core.Pod, cause error) {
	if p := c.streams[object.Name]; p != nil && p.UID == object.UID {
		delete(c.streams, object.Name)
		p.end(cause)
	}
}

// podNamed returns the owner's pod as it was last seen, or nil.
func (c *Cluster) podNamed(name string) *core.Pod {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pods[name]
}
