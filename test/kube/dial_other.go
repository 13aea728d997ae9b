//go:build !linux

package kube

import (
	"errors"
	"net"
)

// Dial needs Linux, as the cluster does.
func (c *Cluster) Dial(string) (net.Conn, error) { return nil, errors.ErrUnsupported }
