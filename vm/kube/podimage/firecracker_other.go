//go:build !linux

package podimage

import (
	"context"
	"errors"
)

func downloadFirecracker(context.Context, string, string) (string, error) {
	return "", errors.New("only Cohort for Linux downloads it")
}
