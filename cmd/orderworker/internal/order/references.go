package order

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/ukey"
)

var sealing = consumer.References{Secret: "order references", Purpose: "order", Length: 12}

// references seals and opens the references of orders.
//
// It keeps the store's secret only once a handler has read it. Before that the store may be an
// emptied one, whose secret the journal has yet to put back.
type references struct {
	storeSecret func(context.Context) ([]byte, error)
	secrets     [][]byte
	kept        atomic.Pointer[ukey.Codec]
	reading     singleflight.Group // or each of the first handlers would take a connection, and wait for one row
}

func (r *references) codec(ctx context.Context) (*ukey.Codec, error) {
	if kept := r.kept.Load(); kept != nil {
		return kept, nil
	}
	secret, err := r.storeSecret(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoSecret, err)
	}
	codec, err := ukey.NewSealed(ukey.SealedConfig{
		Secrets: append([][]byte{secret}, r.secrets...), Active: len(r.secrets), Purpose: sealing.Purpose, Length: sealing.Length,
	})
	if err != nil {
		return nil, fmt.Errorf("the secrets for references: %w", err)
	}
	return codec, nil
}

// seal is for handlers.
func (r *references) seal(ctx context.Context, number idgen.ID) (string, error) {
	if r.kept.Load() == nil {
		_, err, _ := r.reading.Do("", func() (any, error) {
			codec, err := r.codec(ctx)
			if err == nil {
				r.kept.Store(codec)
			}
			return nil, err
		})
		if err != nil {
			return "", fmt.Errorf("%w: %w", consumer.Snooze(time.Second), err)
		}
	}
	return r.kept.Load().Encode(uint64(number))
}
