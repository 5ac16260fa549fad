package order

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestTheFirstHandlersReadTheSecretOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reads atomic.Int32
		answer := make(chan struct{})
		refs := references{storeSecret: func(context.Context) ([]byte, error) {
			reads.Add(1)
			<-answer
			return []byte("the store's own secret"), nil
		}}
		var handlers sync.WaitGroup
		for range 8 {
			handlers.Go(func() {
				if _, err := refs.seal(t.Context(), 1); err != nil {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		close(answer)
		if handlers.Wait(); reads.Load() != 1 {
			t.Errorf("it was read %d times", reads.Load())
		}
	})
}
