package preset

import (
	"context"
	"errors"

	"cohort/vm/problem"
)

// NPMRegistry returns the URL of the registry that the host's npm uses, or else the image's.
func NPMRegistry(ctx context.Context, image Image) (string, error) {
	h := host{env: environWithout(""), image: func() (Registries, error) { return image(ctx) }}
	found, _, err := managers["npm"].find(ctx, h)
	if err == nil && len(found.indexes) == 0 {
		err = errors.New("it names none")
	}
	if err != nil {
		return "", problem.New("cannot learn which registry npm uses: %w", err).Hint("Check that `npm config get registry` works on the host")
	}
	return found.indexes[0], nil
}
