//go:build !linux

package session

import (
	"context"

	"cohort/session/home"
	"cohort/vm"
)

// No back end runs here.

func newBackends(home.Home) (backends, error) { return nil, nil }

func sharesKernel(vm.Backend) bool { return false }

func caveat(vm.Backend) string { return "" }

// PruneUnpacked has nothing to free.
func PruneUnpacked(context.Context, home.Home) error { return nil }
