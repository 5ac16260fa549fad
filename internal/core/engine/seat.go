package engine

import (
	"context"

	"github.com/onceflow/onceflow/internal/core/host"
	"github.com/onceflow/onceflow/internal/core/ownership"
)

// seatKeeper renews a worker's seat while partitions move, when no session does. Were the seat to run
// out meanwhile, they would move again, and so on for ever.
type seatKeeper struct {
	*env
	cancel  context.CancelFunc // nil unless it is at work
	renewer *host.Group
}

// start keeps the seat until stop, but for no longer than a call may take. It does nothing for an
// owner of the whole consumer, or if it has been started.
func (k *seatKeeper) start(ctx context.Context, owner ownership.Ownership) {
	if k.cancel != nil || k.cfg.Partitions.Count == 0 {
		return
	}
	ctx, k.cancel = k.calls.bound(ctx)
	k.renewer = host.NewGroup(k.Host)
	k.renewer.Go(func() {
		for more := true; more; more = host.Sleep(ctx, k.Host, k.cfg.tick()) {
			if k.Broker.Connected() == nil {
				_, _ = owner.Taken(ctx) // the worker's other calls report what fails
			}
		}
	})
}

func (k *seatKeeper) stop() {
	if k.cancel != nil {
		k.cancel()
		k.renewer.Join()
		k.cancel = nil
	}
}
