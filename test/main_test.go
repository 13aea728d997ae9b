// Package test holds the end-to-end tests. They boot real VMs and drive the real binary.
package test

import (
	"testing"

	"cohort/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
