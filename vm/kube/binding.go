package kube

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"cohort/vm/problem"
	"cohort/vm/statedir"
)

// A binding says which cluster a name stands for. Many kubeconfigs have a context "default", and
// in another cluster the owner's sandboxes would be taken for stopped, and their removal for done.
type binding struct {
	statedir.Versioned
	// Kubeconfig is for a daemon that systemd or another shell has started.
	Kubeconfig string `json:"kubeconfig"`
	Server     string `json:"server"`
	Authority  string `json:"authority"` // a digest of its CA
	// KVM is the resource that nodes once offered. A pool of nodes may be empty for a while.
	KVM string `json:"kvm,omitempty"`
}

func (c *Cluster) bindingFile() string { return filepath.Join(c.options.Dir, "cluster.json") }

// binding is the zero one before the first install.
func (c *Cluster) binding() (b binding, err error) {
	if err = statedir.ReadRecord(c.bindingFile(), &b); err == nil || errors.Is(err, fs.ErrNotExist) {
		return b, nil
	}
	return b, problem.New("%w", err).Hint("`cohort host install %s --registry REPOSITORY` writes it again", c.Name())
}

func bindingOf(a *api, kubeconfig string) binding {
	authority := a.config.CAData
	if len(authority) == 0 {
		authority, _ = os.ReadFile(a.config.CAFile) // A server with a public certificate has none.
	}
	return binding{Versioned: statedir.Current, Kubeconfig: kubeconfig, Server: a.config.Host, Authority: fmt.Sprintf("%x", sha256.Sum256(authority))}
}

var errOtherCluster = errors.New("leads to another cluster than it did")

// open refuses a kubeconfig that leads elsewhere.
func (c *Cluster) open(bound binding, kubeconfig string) (*api, error) {
	a, err := newAPI(c.Name(), kubeconfig)
	if err != nil {
		return nil, err
	}
	if now := bindingOf(a, kubeconfig); bound.Server != "" && (now.Server != bound.Server || now.Authority != bound.Authority) {
		context, _ := split(c.Name())
		return nil, problem.New("the context %s %w: to %s, where it was %s, or with another certificate authority", context, errOtherCluster, now.Server, bound.Server).
			Hint("Give the two contexts different names. If the cluster has only moved, run: cohort host install %s --registry REPOSITORY", c.Name())
	}
	a.failed = c.noteFailure
	return a, nil
}

// dial reads the kubeconfig again, as the user may have signed in since.
func (c *Cluster) dial() (*api, error) {
	bound, err := c.binding()
	if err != nil {
		return nil, err
	}
	a, err := c.open(bound, c.options.Kubeconfig())
	if err != nil && bound.Server != "" {
		if a, earlierErr := c.open(bound, bound.Kubeconfig); earlierErr == nil {
			return a, nil
		}
	}
	return a, err
}

// checkKubeconfig is for a user who has named the cluster, and so means the one in their own kubeconfig.
func (c *Cluster) checkKubeconfig() error {
	bound, err := c.binding()
	if _, other := c.open(bound, c.options.Kubeconfig()); errors.Is(other, errOtherCluster) {
		return cmp.Or(err, other)
	}
	return err
}

// bind has the name stand for the cluster that the user's kubeconfig leads to.
func (c *Cluster) bind() error {
	kubeconfig := c.options.Kubeconfig()
	a, err := newAPI(c.Name(), kubeconfig)
	if err != nil {
		return err
	}
	defer c.noteFailure() // The watch starts afresh.
	return statedir.ReplaceRecord(c.bindingFile(), bindingOf(a, kubeconfig))
}
