package consumer

import (
	"fmt"
	"reflect"
)

// Codec turns values into bytes and back. A []byte never goes through it.
//
// For messages and entities of type T it is given a *T or, if T is itself a
// pointer, a T. For an emit it is given what was passed to Emit. Unmarshal must
// not change data, and Marshal must not reuse the slice that it returns.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// NewCodec makes a Codec of two functions that take some narrower type. For
// protobuf:
//
//	consumer.NewCodec(proto.Marshal, proto.Unmarshal)
func NewCodec[M any](marshal func(M) ([]byte, error), unmarshal func([]byte, M) error) Codec {
	return funcCodec[M]{marshal, unmarshal}
}

type funcCodec[M any] struct {
	marshal   func(M) ([]byte, error)
	unmarshal func([]byte, M) error
}

func (c funcCodec[M]) Marshal(v any) ([]byte, error) {
	m, ok := v.(M)
	if !ok {
		return nil, c.wrongType(v)
	}
	return c.marshal(m)
}

func (c funcCodec[M]) Unmarshal(data []byte, v any) error {
	m, ok := v.(M)
	if !ok {
		return c.wrongType(v)
	}
	return c.unmarshal(data, m)
}

func (funcCodec[M]) wrongType(v any) error {
	return fmt.Errorf("the codec takes %v, not %T", reflect.TypeFor[M](), v)
}
