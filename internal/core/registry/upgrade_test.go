package registry

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/onceflow/onceflow/internal/store/memstore"
)

func TestTheLeaseStaysBarredToFormat1(t *testing.T) {
	ctx, r := t.Context(), Registry{Store: memstore.New(time.Now), Consumer: "orders"}
	takenForFormat1 := func() bool {
		owner, _, now, err := read[struct {
			Until time.Time `json:"until"`
		}](ctx, r, "owner")
		if err != nil {
			t.Fatal(err)
		}
		return owner.Until.After(now)
	}
	if takenForFormat1() {
		t.Fatal("the lease is taken from the start")
	}
	err := r.BarFormat1(ctx)
	mine, acquireErr := r.Acquire(ctx, 7, time.Hour)
	err = errors.Join(err, acquireErr, r.Seize(ctx, 8, time.Hour), r.Release(ctx, 8, 0))
	owned, ownedErr := r.Owned(ctx)
	if err = errors.Join(err, ownedErr); err != nil || !mine || owned || !takenForFormat1() {
		_, raw, _, _ := read[json.RawMessage](ctx, r, "owner")
		t.Errorf("acquired %v, still owned %v, error %v; the register is %s", mine, owned, err, raw)
	}
}
