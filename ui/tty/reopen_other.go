//go:build !linux

package tty

import "os"

// reopen is of use only where link.Direct is.
func reopen(*os.File) *os.File { return nil }
