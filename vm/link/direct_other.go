//go:build !linux

package link

import "io"

// Direct is a shortcut that only Linux has.
func Direct(file Pollable) io.ReadWriteCloser { return file }
