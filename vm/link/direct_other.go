//go:build !linux

package link

// Direct is a shortcut that only Linux has.
func Direct(file Pollable) DirectFile { return indirect{file} }
