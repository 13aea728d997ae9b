package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"cohort/vm/link"
)

// readImage returns the user and the variables that the root's image asks for. If
// that fails, the sandbox goes on with the tier's own user.
func (c Config) readImage() (*link.ImageSettings, error) {
	image := link.ImageSettings{UID: c.UID}
	text, err := os.ReadFile(link.ImageFile)
	if errors.Is(err, fs.ErrNotExist) {
		return &image, nil
	} else if err == nil {
		err = json.Unmarshal(text, &image)
	}
	if err != nil {
		return &link.ImageSettings{UID: c.UID}, fmt.Errorf("cannot read the image's user and variables in %s: %w", link.ImageFile, err)
	}
	if c.FixedUser {
		image.UID = c.UID
	}
	uid, gid := lookUpAccount(image.UID).owner()
	return &image, os.Chown(c.Workspace, uid, gid)
}

// uid is who runs the sandbox's programs and owns its workspace.
func (s *Services) uid() int {
	if image := s.image.Load(); image != nil {
		return image.UID
	}
	return s.config.UID
}
