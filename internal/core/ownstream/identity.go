package ownstream

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
)

// identity is the last message on the store subject.
type identity struct {
	Format  int    `json:"format"`
	StoreID uint64 `json:"store_id,string"`

	sequence uint64
}

func (s *Stream) identity(ctx context.Context) (id identity, err error) {
	msg, err := s.broker.Last(ctx, s.names.Stream(), s.names.Store())
	if msg == nil && err == nil {
		return id, nil
	}
	if err == nil {
		id.sequence = msg.Sequence
		err = json.Unmarshal(msg.Data, &id)
	}
	if err == nil && id.Format > ownmsg.Format {
		err = fmt.Errorf("format %d: %w", id.Format, store.ErrNewerFormat)
	}
	if err != nil {
		return identity{}, fmt.Errorf("read the store's id from stream %s: %w", s.names.Stream(), err)
	}
	return id, nil
}

// StoreID returns the id of the store that the consumer has used, or zero.
func (s *Stream) StoreID(ctx context.Context) (uint64, error) {
	id, err := s.identity(ctx)
	return id.StoreID, err
}

// RecordStoreID writes the store's id unless there is one, and returns the one
// in force.
func (s *Stream) RecordStoreID(ctx context.Context, id uint64) (uint64, error) {
	return s.replace(ctx, identity{}, identity{Format: ownmsg.Format, StoreID: id})
}

// ReplaceStoreID writes the store's id if the one in force is from, and returns the one in force
// afterwards. With upgrade, workers of an older format refuse the consumer from then on.
func (s *Stream) ReplaceStoreID(ctx context.Context, from, to uint64, upgrade bool) (uint64, error) {
	last, err := s.identity(ctx)
	if err != nil || last.StoreID != from {
		return last.StoreID, err
	}
	next := identity{Format: last.Format, StoreID: to}
	if upgrade || from == 0 {
		next.Format = ownmsg.Format
	}
	return s.replace(ctx, last, next)
}

// Upgrade has workers of an older format refuse the consumer.
func (s *Stream) Upgrade(ctx context.Context) error {
	for {
		last, err := s.identity(ctx)
		if err != nil || last.StoreID == 0 || last.Format == ownmsg.Format {
			return err
		}
		if _, err := s.replace(ctx, last, identity{Format: ownmsg.Format, StoreID: last.StoreID}); err != nil {
			if now, _ := s.identity(ctx); now.sequence <= last.sequence { // otherwise another worker came first
				return err
			}
		}
	}
}

func (s *Stream) replace(ctx context.Context, last, next identity) (uint64, error) {
	data, err := json.Marshal(next)
	if err != nil {
		return 0, err
	}
	header := nats.Header{jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(last.sequence, 10)}}
	if err = s.broker.Publish(ctx, &nats.Msg{Subject: s.names.Store(), Data: data, Header: header}); err == nil {
		return next.StoreID, nil
	}
	if winner, _ := s.StoreID(ctx); winner != 0 && winner != last.StoreID {
		return winner, nil
	}
	// The cause is left unwrapped: losing a race is no reason to give up.
	return 0, fmt.Errorf("write the store's id to stream %s: %s", s.names.Stream(), err.Error())
}
