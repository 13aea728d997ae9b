package inpod

import "errors"

// Run plays a role from Command.
func Run(_, _ string) error { return errors.New("a pod runs Linux") }
