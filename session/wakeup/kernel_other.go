//go:build !linux

package wakeup

import (
	"context"

	"cohort/session/events"
)

// awaitKernel returns at once, as macOS tells only programs that use its frameworks.
func awaitKernel(context.Context, events.Signal) {}
