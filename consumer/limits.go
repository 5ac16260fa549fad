package consumer

import (
	"errors"
	"time"

	"github.com/onceflow/onceflow/internal/core/gate"
	"github.com/onceflow/onceflow/internal/core/handling"
)

// Rate is how many handlers may start in any stretch of time, on all workers together. Starts are
// spread evenly, and a twentieth of the rate is left unused as a margin. A message that waits uses
// no attempt and no slot, and a duplicate none of the rate. The zero Rate is no limit.
type Rate struct {
	N   int
	Per time.Duration // at least a second
}

// Group is messages that call one service, or one account of it. Each group has a rate and a breaker
// of its own, and does not hold up the others.
type Group struct {
	// Name has at most 200 bytes. If it is empty, the message is in no group, and obeys Config.Rate.
	Name string
	// Rate must be the same for all messages of the group.
	Rate Rate
}

// WithGroup puts each message in a group, such as its tenant or its payment provider. group is called
// for timers too, whose Data is the zero value here; see [Meta.Timer].
func WithGroup[T any](group func(*Msg[T]) Group) Option[T] {
	return Option[T]{func(r *reader[T]) { r.group = group }}
}

func (r *reader[T]) gate(value any, meta *handling.Meta) gate.Group {
	m, ok := value.(*Msg[T])
	if !ok {
		m = &Msg[T]{Meta: Meta(*meta)}
	}
	m.Key = meta.Key
	g := r.group(m)
	return gate.Group{Name: g.Name, Rate: gate.Rate(g.Rate)}
}

// Down wraps an error that means that the handler's service is down, whatever the message. It opens
// the breaker of the message's group on all workers, with or without Config.Breaker, and no attempt is
// counted. The first probe comes after retryAfter, which may be zero, and counts as a day at most.
func Down(err error, retryAfter time.Duration) error {
	if err == nil {
		err = errors.New("the service is down")
	}
	return &handling.DownError{Err: err, For: min(retryAfter, 24*time.Hour)}
}

// ErrTimeout is the context.Cause of a handler that has run for longer than Config.Timeout or
// [Msg.SetTimeout] allows. The error of that attempt matches it too.
var ErrTimeout = handling.ErrTimeout

// SetTimeout gives this run of the handler d from now, in place of Config.Timeout. It also says that
// the handler is meant to take that long, so it is not reported as stuck.
func (m *Msg[T]) SetTimeout(d time.Duration) {
	if m.run != nil {
		m.run.SetTimeout(min(d, maxTimeout))
	}
}
