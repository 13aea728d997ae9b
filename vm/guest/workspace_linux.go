package guest

import (
	"context"
	"io"
)

// Files implements link.Guest.
func (s *Services) Files(ctx context.Context, question io.Reader, answer io.Writer) error {
	if s.systemEnv.Load() == nil {
		return errNotReady
	}
	uid, gid := lookUpAccount(s.uid()).owner()
	return s.files.Serve(ctx, question, answer, uid, gid)
}
