//go:build !linux

package backends

import "context"

// Local is empty, since no back end runs on this platform.
func Local(Folders, string) (List, error) { return nil, nil }

// PruneUnpacked has nothing to free.
func PruneUnpacked(context.Context, Folders) error { return nil }
