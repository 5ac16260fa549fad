package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/onceflow/onceflow/idem/redisstore"
	"github.com/onceflow/onceflow/internal/core/registry"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func TestPartitionsShareTheWorkAndKeepOrder(t *testing.T) {
	const total = 3000
	redis, server := testenv.Redis(t, testenv.Redis7), testenv.NATS(t)
	_, js := server.Connect(t)
	rig.Must(js.CreateStream(t.Context(), streams[0]))(t)
	statements := rig.Must(js.CreateStream(t.Context(), streams[1]))(t)
	printed := func() int { return int(rig.Must(statements.Info(t.Context()))(t).State.Msgs) }
	start := func() (stop func()) {
		ctx, cancel := context.WithCancel(context.Background())
		done := make(chan error, 1)
		go func() { done <- run(ctx, server.URL(), redis.Addr()) }()
		stop = sync.OnceFunc(func() {
			cancel()
			if err := <-done; err != nil {
				t.Error(err)
			}
		})
		t.Cleanup(stop)
		return stop
	}

	random, balances, want := rand.New(rand.NewPCG(4, 4)), map[string]int64{}, map[string][]line{}
	publish := func(from, to int) {
		for i := from; i < to; i++ {
			account, m := fmt.Sprint("account", random.IntN(40)), movement{fmt.Sprint("m", i), 1 + random.Int64N(1000)}
			balances[account] += m.Cents
			want[account] = append(want[account], line{m.ID, balances[account]})
			rig.Must(js.PublishAsync("movements."+account, rig.Must(json.Marshal(m))(t)))(t)
		}
		rig.Receive(t, js.PublishAsyncComplete())
	}

	stopFirst := start()
	publish(0, total/3)
	start()
	start()
	table := registry.Registry{Store: store.Unwrap(rig.Must(redisstore.New(t.Context(), redis.Client(t), redisstore.Config{}))(t)), Consumer: config.Name}
	testenv.Eventually(t, "three equal shares", func() bool {
		seated := rig.Must(table.Table(t.Context()))(t)
		return seated != nil && len(slices.DeleteFunc(seated.Seats, func(s registry.Seat) bool { return s.Holds.Len() != config.Partitions/3 })) == 3
	})
	publish(total/3, total*2/3)
	stopFirst()
	publish(total*2/3, total)
	testenv.Eventually(t, "all statements", func() bool { return printed() >= total })

	got := map[string][]line{}
	for seq := range printed() {
		msg := rig.Must(statements.GetMsg(t.Context(), uint64(seq+1)))(t)
		var l line
		if err := json.Unmarshal(msg.Data, &l); err != nil {
			t.Fatal(err)
		}
		account := strings.TrimPrefix(msg.Subject, "statements.")
		got[account] = append(got[account], l)
	}
	for account := range want {
		if !slices.Equal(got[account], want[account]) {
			t.Fatalf("the statement of %s is\n%v, want\n%v", account, got[account], want[account])
		}
	}
}
