//go:build long

package image

import "testing"

// OfficialCache returns a cache whose default image is made from base, as on a
// host with the CPU arch.
func OfficialCache(t *testing.T, base, arch string) *Cache {
	own := platform
	platform.Architecture = arch
	t.Cleanup(func() { platform = own })
	return newCache(t.TempDir(), official{base})
}

// NPMDefinitions is where the official image has npm's defaults.
const NPMDefinitions = npmDefinitions
