package podimage

import (
	"context"

	"cohort/vm/firecracker"
)

func downloadFirecracker(ctx context.Context, arch, dir string) (string, error) {
	return firecracker.Download(ctx, arch, dir)
}
