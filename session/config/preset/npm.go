package preset

import (
	"context"
	"errors"
	"fmt"
)

// NPMRegistry returns the URL of the registry that the host's npm uses, or else the image's.
func NPMRegistry(ctx context.Context, image Image) (string, error) {
	h := host{env: environWithout(""), image: func() (Registries, error) { return image(ctx) }}
	found, _, err := managers["npm"].find(ctx, h)
	if err == nil && len(found.indexes) == 0 {
		err = errors.New("it names none")
	}
	if err != nil {
		return "", fmt.Errorf("cannot learn which registry npm uses: %w\nCheck that `npm config get registry` works on the host", err)
	}
	return found.indexes[0], nil
}
