package ui

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/onceflow/onceflow/consumer"
	"github.com/onceflow/onceflow/fsm"
	"github.com/onceflow/onceflow/internal/testing/browser"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

// markup is what the page must show as it is.
const markup = `<img src=x onerror="document.title='run'"><b>`

type event struct{ Key, Name string }

// startTickets runs a machine with cycles, a dormant state and markup for names.
func startTickets(r *rig.Rig) *rig.Worker {
	from := func(states ...string) []string { return states }
	m := rig.Must(fsm.New(fsm.Config[event, int]{
		Initial: "new", Dormant: from("imported"),
		Event: func(e event) (string, string) { return e.Name, "" },
		Transitions: []fsm.Transition[event, int]{
			{Event: "open", From: from("new", "imported"), To: "open"},
			{Event: "ask", From: from("open"), To: "waiting"},
			{Event: "answer", From: from("waiting"), To: "open"},
			{Event: "solve", From: from("open", "waiting"), To: "solved"},
			{Event: "give up", From: from("waiting"), To: "solved"},
			{Event: "reopen", From: from("solved"), To: "open"},
			{Event: "close", From: from("solved"), To: "closed"},
			{Event: "<i>spam</i>", From: from("new", "open"), To: "<hr>"},
			{Event: "note", From: from("open"), Do: func(_ context.Context, s *fsm.Step[event, int]) error {
				if !s.Msg.Redriven {
					return consumer.Permanent(errors.New(markup))
				}
				return s.Msg.Emit("out.noted", 1)
			}},
		},
	}))(r.T)
	return r.Start(consumer.NewKeyed(r.JS, r.Store, r.Config(), func(m *consumer.Msg[event]) string { return m.Data.Key }, m.Handle))
}

func TestThePageShowsPartitions(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	r := rig.New(t)
	cfg := r.Config()
	cfg.Ordered, cfg.Partitions = true, 64
	w := r.Start(consumer.NewKeyed(r.JS, r.Store, cfg, func(m *consumer.Msg[event]) string { return m.Data.Key },
		func(context.Context, *consumer.Msg[event], *consumer.Entity[int]) error {
			return consumer.Snooze(time.Hour)
		}))
	r.Publish(event{Key: rig.KeyIn(2, 64)})
	w.AwaitReady()
	link, b := serve(r, Config{}), browser.Open(t)
	b.Do(chromedp.Navigate(link))
	b.Sees("#partitions tr:nth-child(3)", "s (sequence 1)")
	b.Sees("#partitions tr:nth-child(64)", "(pid ")
	b.Await(`document.querySelector("#partitions").checkVisibility() && document.querySelector("#partitions td").textContent == "0"`)
	w.Stop()
	b.Sees("#partitions .bad", "none")
}

func TestThePageInABrowser(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	link, b := serve(r, Config{Token: token}), browser.Open(t)

	b.Do(chromedp.Navigate(link))
	b.Sees("#login", "needs its token")
	b.Do(chromedp.SendKeys("#token", token+"\n"))
	b.Sees("#trouble", "No consumer has run")

	w := startTickets(r)
	r.Publish(event{markup, "open"}, event{markup, "ask"}, event{markup, "answer"}, event{markup, "close"}, event{markup, "note"},
		[]byte(`{"Key": 9007199254740993, `+markup))
	r.Letters(2)
	b.Sees("#health", "running")
	b.Sees("#tiles .bad", "Dead letters2")

	t.Log("a key's timeline and path")
	b.Do(chromedp.SetValue("#key", markup))
	b.Click("#search button")
	b.Sees("#explanation .facts", markup)
	b.Sees("#explanation .timeline", "open → waiting")
	b.Sees("#explanation table", "solve, to reach state solved")
	b.Sees("#machine .current", "open")
	b.Sees("#machine .state", "<hr>")
	b.Await(`[...document.querySelectorAll("#machine text.taken")].map(e => e.textContent).sort().join() == "answer,ask,open"`)
	b.Await(`(boxes => boxes.length == 17 && boxes.every((a, i) => boxes.slice(0, i).every(b =>
		a.right <= b.left || b.right <= a.left || a.bottom <= b.top || b.bottom <= a.top)))(
		[...document.querySelectorAll("#machine rect")].map(e => e.getBoundingClientRect()))`)

	t.Log("a letter stays text")
	b.Click("#letters tr:last-child .open")
	b.Sees("#letter pre", `9007199254740993, `+markup)
	b.Await(`document.querySelectorAll("img").length == 1 && !document.querySelector("hr, i") && document.title.startsWith("test")`)

	t.Log("discarding one and redriving the other")
	b.Click("#letter .discard")
	b.Click("#no")
	b.Await(`!document.querySelector("#confirm").open`)
	b.Click("#letter .discard")
	b.Sees("#question", "Discard 1 dead letter of test?")
	if len(r.Letters(0)) != 2 {
		t.Fatal("a letter was discarded without a yes")
	}
	b.Click("#yes")
	b.Sees("#dead-result", "Discarded 1 dead letter")
	b.Await(`document.querySelectorAll("#causes tbody tr").length == 1`)
	b.Click("#causes .redrive")
	b.Click("#yes")
	b.Sees("#causes", "There are none")
	b.Sees("#explanation .timeline", "emitted out.noted")
	if r.Settle(w); len(r.Out()) != 1 {
		t.Errorf("emitted %v", r.Out())
	}

	t.Log("the charts follow a pause and its end")
	b.Click("#pause")
	b.Click("#yes")
	b.Sees("#stalls", "paused")
	for i := range 50 {
		r.Publish(event{strings.Repeat("k", i+1), "open"})
	}
	b.Sees("#backlog-legend", "backlog 50")
	b.Click("#pause")
	b.Sees("#backlog-legend", "backlog 0")
	b.Await(`document.querySelector("#throughput .accent .line").getBBox().height > 0`)

	t.Log("a link with the token, to a read-only page, on a phone")
	b.Do(chromedp.EmulateViewport(390, 800), chromedp.Navigate(serve(r, Config{Token: token, ReadOnly: true})+"#key=k&token="+token))
	b.Sees("#machine .current", "open")
	b.Sees("#workers", "running")
	b.Await(`location.hash == "#key=k" && !document.querySelector("#pause").checkVisibility()`)
	b.Await(`document.documentElement.scrollWidth <= innerWidth`)
}
