package rollback

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/durable"
	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/store"
)

// StopWorkers deposes a consumer's workers, and waits until none can be pulling any more.
func StopWorkers(ctx context.Context, h host.Host, b broker.Broker, own *ownstream.Stream, backend store.Backend, consumer string) error {
	binding, err := registry.Registry{Store: backend, Consumer: consumer}.Binding(ctx)
	var id uint64
	if err == nil {
		id, err = own.StoreID(ctx)
	}
	if err == nil {
		err = backend.SetEpoch(ctx, store.Scope{Name: consumer, StoreID: id, Epoch: h.Nonce()})
	}
	if err != nil {
		return fmt.Errorf("stop the workers: %w", err)
	}
	for range 50 { // a pull that a killed worker has left ends within a second, and a running one notices as soon
		source, err := b.Consumer(ctx, binding.Stream, binding.Durable)
		if errors.Is(err, jetstream.ErrConsumerNotFound) {
			return nil
		}
		var shares []durable.Share
		if durable.IsAnchor(source) {
			shares, err = durable.Shares(ctx, b, source)
		}
		if err != nil || source.NumWaiting == 0 && !slices.ContainsFunc(shares, func(s durable.Share) bool { return s.NumWaiting > 0 }) {
			return err
		}
		host.Sleep(ctx, h, 100*time.Millisecond)
	}
	return errors.New("something keeps pulling from the durable consumer; is a worker running on another store?")
}
