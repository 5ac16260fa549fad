package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/internal/core/broker"
	"github.com/onceflow/onceflow/internal/core/ownstream"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func TestTheCasesInEveryOrder(t *testing.T) {
	t.Parallel()
	for name, s := range cases(t) {
		t.Run(name, func(t *testing.T) { play(t, s, everyOrder) })
	}
}

// cases reads the stories in testdata, which are modelled on what merchants report of other integrations.
func cases(t *testing.T) map[string]story {
	files := rig.Must(filepath.Glob("testdata/callbacks/*.json"))(t)
	if len(files) < 15 {
		t.Fatalf("there are only %d cases", len(files))
	}
	stories := map[string]story{}
	for _, name := range files {
		file := parse[struct {
			Tag        string
			Env        map[string]string
			Now, Later []map[string]json.RawMessage
			Expect     map[string]json.RawMessage
		}](t, string(rig.Must(os.ReadFile(name))(t)))
		s := story{tag: file.Tag, env: file.Env, phases: make([][]post, 2), want: outcome{orders: map[string]*standing{}}}
		for i, steps := range [][]map[string]json.RawMessage{file.Now, file.Later} {
			for _, step := range steps {
				for route, body := range step {
					s.phases[i] = append(s.phases[i], post{route, string(body)})
				}
			}
		}
		for key, value := range file.Expect {
			switch key {
			case "dead":
				s.want.dead = parse[int](t, string(value))
			case "refused":
				s.want.refused = parse[int](t, string(value))
			default:
				s.want.orders[key] = parse[*standing](t, string(value))
			}
		}
		stories[filepath.Base(name)] = s
	}
	return stories
}

// Each step is sent twice, and the cases with the same settings share a worker.
func TestTheCasesOnARunningWorker(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	groups := map[string][]story{}
	for _, s := range cases(t) {
		groups[fmt.Sprint(s.env)] = append(groups[fmt.Sprint(s.env)], s)
	}
	for name, stories := range groups {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var environment []string
			for name, value := range caseSettings(stories[0].env) {
				environment = append(environment, name+"="+value)
			}
			w := startCallbackWorker(t, environment, "--pay-within", "6s", "--park-for", "6s")
			refused := map[string]int{}
			for phase := range 2 {
				for _, s := range stories {
					for _, p := range s.phases[phase] {
						if first, second := w.send(p), w.send(p); !first || !second {
							refused[s.tag]++
						}
					}
				}
				// Both deadlines have passed once a later order has expired.
				last := fmt.Sprint("last-", phase)
				w.send(inEuros.with("o~", last))
				testenv.Eventually(t, "both deadlines", func() bool { return w.standings()[last].State == order.StateExpired })
			}

			standings, own := w.standings(), rig.Must(ownstream.Open(t.Context(), broker.New(w.js), "payments"))(t)
			for _, s := range stories {
				dead := 0
				for letter, err := range own.Letters(t.Context()) {
					if err != nil || strings.Contains(letter.Key+string(letter.Data), s.tag) {
						dead++
					}
				}
				if dead != s.want.dead || refused[s.tag] != s.want.refused {
					t.Errorf("%s has %d dead letters and %d refusals, want %+v", s.tag, dead, refused[s.tag], s.want)
				}
				for id, want := range s.want.orders {
					if got, exists := standings[id]; exists != (want != nil) || exists && got != *want {
						t.Errorf("order %s is %+v, want %+v", id, got, want)
					}
				}
			}
		})
	}
}

// send reports whether a post was accepted.
func (w *callbackWorker) send(p post) bool {
	if p.route == "order" {
		rig.Must(w.js.Publish(w.t.Context(), "orders.test", []byte(p.body)))(w.t)
		return true
	}
	var status int
	testenv.Eventually(w.t, "an answer", func() bool {
		status, _ = p.sign(w.t, time.Now()).Post(w.t, w.url+"/webhooks/"+p.route)
		return status != http.StatusServiceUnavailable
	})
	return status == http.StatusOK
}

// standings sums up the notifications of each order.
func (w *callbackWorker) standings() map[string]standing {
	stream, all := rig.Must(w.js.Stream(w.t.Context(), "NOTIFICATIONS"))(w.t), map[string]standing{}
	var list []order.Notification
	for seq := range stream.CachedInfo().State.LastSeq {
		list = append(list, parse[order.Notification](w.t, string(rig.Must(stream.GetMsg(w.t.Context(), seq+1))(w.t).Data)))
	}
	slices.SortFunc(list, func(a, b order.Notification) int { return int(a.Seq - b.Seq) })
	for _, n := range list {
		s := all[n.OrderID]
		switch state, ofOrder := strings.CutPrefix(n.Type, "order."); {
		case n.Type == order.RefundRequested:
			s.Requested += n.Amount
		case n.Type == order.PaymentRefunded:
			s.Refunded += n.Amount
		case ofOrder && n.Type != order.Amended:
			s.State = state
		}
		all[n.OrderID] = s
	}
	return all
}
