package lease

import (
	"bytes"
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"golang.org/x/sync/semaphore"
)

func TestHeldBodiesShareOneBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		room := semaphore.NewWeighted(2 * bodyPiece)
		hold := func(ctx context.Context, size int) error {
			_, err := bufferBody(httptest.NewRequestWithContext(ctx, http.MethodPost, "/", bytes.NewReader(make([]byte, size))), room)
			return err
		}
		first, end := context.WithCancel(t.Context())
		ok(t, hold(first, 2*bodyPiece), hold(t.Context(), bodyPiece-1))
		says(t, hold(t.Context(), bodyPiece+1), "Send fewer at once")
		end()
		synctest.Wait()
		ok(t, hold(t.Context(), 2*bodyPiece))
	})
}
