package kube

import (
	"cmp"
	"context"
	"errors"
	"os"
	"runtime"

	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/kube/podimage"
	"cohort/vm/problem"
	"cohort/vm/remote"
)

func (c *Cluster) installed() (podimage.Installed, error) {
	installed, err := c.images.Installed()
	if errors.Is(err, podimage.ErrNotInstalled) {
		err = problem.New("%s for %s", err.Error(), c.Name()).Hint("Push it to a registry that the cluster can pull from: cohort host install %s --registry REPOSITORY", c.Name())
	}
	return installed, err
}

// canMake reports whether this machine can make images for a processor.
func canMake(arch string) bool { return runtime.GOOS == "linux" && runtime.GOARCH == arch }

// Check connects, and compares the programs in the pod's image with those here.
func (c *Cluster) Check(ctx context.Context) (remote.Installation, error) {
	if err := c.checkKubeconfig(); err != nil {
		return "", err
	}
	if err := c.Reach(ctx); err != nil {
		return "", err
	}
	installed, err := c.installed()
	if err != nil {
		return "", err
	}
	if canMake(installed.Arch) && remote.Digest(c.options.Binaries("linux-"+installed.Arch)) != installed.Build {
		return remote.Different, nil
	}
	return remote.Current, nil
}

// Install pushes the pod's image, which is in file or else made here. Without a repository, it
// goes where it went the last time. Pods that run keep theirs, and the cluster is not changed.
func (c *Cluster) Install(ctx context.Context, repository, file, cache string, report vm.Progress) error {
	err := os.MkdirAll(c.options.Dir, 0o700)
	if err == nil && repository == "" {
		_, err = c.installed()
	} else if err == nil {
		err = c.bind()
	}
	if err != nil {
		return err
	}
	arch := cmp.Or(c.Arch(), runtime.GOARCH)
	source := podimage.Source{File: file, Arch: arch, Binaries: c.options.Binaries("linux-" + arch), Images: c.options.Images, CacheDir: cache}
	if err := c.images.Install(ctx, repository, source, report); err != nil {
		return err
	}
	c.probes.mu.Lock()
	defer c.probes.mu.Unlock()
	clear(c.probes.found)
	return nil
}

// Registries says where the package managers of the default image in the pod's image download.
func (c *Cluster) Registries(context.Context) (image.Registries, error) {
	installed, err := c.installed()
	return installed.Registries, err
}
