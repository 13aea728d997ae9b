//go:build long

package test

import "testing"

// Under emulation, npm and pip alone take minutes.
func TestLongRealClientsInAVM(t *testing.T) { testRealClients(t, "qemu") }
