//go:build !linux

package wakeup

import (
	"context"
)

// awaitKernel returns at once, as macOS tells only programs that use its frameworks.
func awaitKernel(context.Context, func()) {}
