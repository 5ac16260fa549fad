package sim

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/internal/format/subject"
	"github.com/onceflow/onceflow/internal/store/memstore"
	"github.com/onceflow/onceflow/internal/testing/sim/loop"
	"github.com/onceflow/onceflow/internal/testing/sim/natsmodel"
)

// fault is something that can go wrong.
type fault struct {
	name string
	most int // how often it is aimed in one run
	// strike acts at once, and must not wait. It calls tell unless it finds nothing to do, and takes
	// the length of whatever lasts from span. If the docs let it break a promise, it leaves a note
	// for limits.go.
	strike func(*blow)
}

const wrongStore = "wrong-store"

var faults = []fault{
	{"kill", 12, func(b *blow) {
		b.tell("%s", b.victim.worker.process.Name)
		b.victim.worker.kill()
	}},
	{"stop", 8, func(b *blow) {
		b.tell("%s", b.victim.worker.process.Name)
		b.victim.worker.stop()
	}},
	{"outage", 2, func(b *blow) {
		d := b.span()
		b.tell("all workers are down for %v", d)
		for _, m := range b.machines {
			m.downUntil = max(m.downUntil, b.Now()+d)
			m.worker.kill()
		}
	}},
	{"freeze", 12, func(b *blow) {
		d, p := b.span(), b.victim.worker.process
		b.tell("%s for %v", p.Name, d)
		p.Freeze(d)
	}},
	{"starve", 4, func(b *blow) {
		p := b.victim.worker.process
		p.Starved = b.spell(0.001, 0.3)
		b.tell("goroutines of %s are held up: %v", p.Name, p.Starved)
	}},
	{"deploy", 2, func(b *blow) {
		b.version++
		b.tell("version %d", b.version)
		for _, m := range b.machines {
			b.After(b.span(), func() { m.worker.stop() })
		}
	}},
	{"no-ids", 2, func(b *blow) {
		d := b.span()
		b.tell("on %s for %v", b.victim.name, d)
		b.victim.noIDsUntil = b.Now() + d
	}},

	{"store-cut", 8, func(b *blow) {
		d := b.span()
		b.tell("from %s for %v", b.victim.name, d)
		b.victim.refusedUntil = b.Now() + d
	}},
	{"store-down", 3, func(b *blow) {
		d := b.span()
		b.tell("for %v", d)
		for _, m := range b.machines {
			m.refusedUntil = b.Now() + d
		}
	}},
	{"store-loss", 8, func(b *blow) { b.lose(&b.victim.store) }},
	{"store-late", 8, func(b *blow) { b.delay(&b.victim.store) }},
	{"store-repeat", 8, func(b *blow) {
		b.victim.repeats = b.spell(0.05, 1)
		b.tell("commands of %s come again: %v", b.victim.name, b.victim.repeats)
	}},
	{"store-clock", 4, func(b *blow) {
		by := b.clockStep()
		b.tell("steps by %v", by)
		b.clock.step(by)
	}},
	{wrongStore, 1, swapStore},
	{goBack, 3, rollBack},
	{emptyStore, 1, empty},

	{"nats-cut", 8, func(b *blow) {
		m, silent, d := b.victim, pick(b.dice, 0, b.span()), b.span()
		b.tell("%s hears nothing for %v, and is then disconnected for %v", m.name, silent, d)
		m.nats[up].Lost = loop.Spell{Until: b.Now() + silent, Chance: 1}
		m.nats[down].Lost = m.nats[up].Lost
		b.lasts(silent + d)
		b.After(silent, func() { m.worker.conn.Drop(d) })
	}},
	{"nats-loss", 8, func(b *blow) { b.lose(&b.victim.nats) }},
	{"nats-late", 8, func(b *blow) { b.delay(&b.victim.nats) }},
	{"nats-restart", 3, (*blow).restartNATS},
	{"nats-election", 4, func(b *blow) {
		d := b.span()
		b.tell("no leader for %v", d)
		b.nats.Elect(d)
	}},
	{"nats-clock", 4, func(b *blow) {
		if by := b.clockStep(); b.mayStepNATSClock(by) {
			b.tell("steps by %v", by)
			b.nats.StepClock(by)
		}
	}},

	{"redeliver", 12, onDurable(func(b *blow, _ *natsmodel.Stream, d *natsmodel.Durable) {
		b.tell("all that is unacked at %s", d.Config().Name)
		d.Redeliver()
	})},
	{"forget-acks", 4, onDurable(func(b *blow, _ *natsmodel.Stream, d *natsmodel.Durable) {
		restore := d.Save()
		b.After(b.span(), func() {
			b.tell("durable %s goes back", d.Config().Name)
			b.replays++
			restore()
			b.restartNATS()
		})
	})},
	{"delete-durable", 3, onDurable(deleteDurable)},
	{"edit-durable", 3, onDurable(editDurable)},
	{"pause", 2, func(b *blow) {
		if d := b.source().Durable(consumerName); d != nil {
			length := b.span()
			b.tell("for %v", length)
			d.Pause(length)
		}
	}},

	{"source-tail", 2, func(b *blow) { b.removedFromSource(b.loseTail(b.source(), scale(b.dice, 1, 500))) }},
	{"source-recreated", 1, func(b *blow) {
		if b.mayReuseSequences() {
			b.tell("stream %s is deleted and created again", sourceName)
			b.removedFromSource(b.nats.DeleteStream(b.source()))
			b.createSource()
			b.replays++
		}
	}},
	{"source-purge", 2, func(b *blow) {
		if below := 1 + b.Rand.Uint64N(b.source().Last()+1); b.mayPurge() {
			b.tell("below sequence %d", below)
			b.removedFromSource(b.source().Purge(">", below))
		}
	}},
	{"inbox-tail", 2, loseInboxTail},
	{"output-tail", 2, func(b *blow) {
		if s := b.nats.Stream(outputName); s != nil {
			b.loseTail(s, scale(b.dice, 1, 500))
		}
	}},
	{"output-full", 4, func(b *blow) {
		if s := pick(b.dice, b.nats.Stream(outputName), b.nats.Stream(outputName), b.ownStream()); s != nil && (!b.oldServer || s != b.ownStream()) {
			d, room := b.span(), b.dice.IntN(10)
			b.tell("stream %s takes %d more messages for %v", s.Config.Name, room, d)
			s.Config.MaxMsgs = int64(max(s.Count(">")+room, 1))
			b.After(d, func() { s.Config.MaxMsgs = 0 })
			if b.oldServer { // which remembers the ids that it has refused, in the own stream for too long to simulate
				b.lasts(d + s.Config.Duplicates)
			}
		}
	}},
}

// spell returns trouble that strikes with some chance between least and most.
func (b *blow) spell(least, most float64) loop.Spell {
	length, longest := b.span(), b.span()
	b.lasts(length + longest)
	return loop.Spell{Until: b.Now() + length, Chance: scale(b.dice, least, most), Longest: longest}
}

var directions = [...]string{up: "requests", down: "replies"}

func (b *blow) lose(links *duplex) {
	way := b.dice.IntN(2)
	links[way].Lost = loop.Spell{Until: b.Now() + b.span(), Chance: min(scale(b.dice, 0.02, 3), 1)}
	b.tell("%s of %s are lost: %v", directions[way], b.victim.name, links[way].Lost)
}

func (b *blow) delay(links *duplex) {
	if way := b.dice.IntN(2); b.dice.chance(0.5) {
		d := b.span()
		links[way].StalledUntil = b.Now() + d
		b.tell("%s of %s stall for %v", directions[way], b.victim.name, d)
	} else {
		links[way].Late = b.spell(0.01, 0.5)
		b.tell("%s of %s are late: %v", directions[way], b.victim.name, links[way].Late)
	}
}

// clockStep returns how far to set a server's clock. What waits for that clock may take as much longer.
func (b *blow) clockStep() time.Duration {
	by := b.span()
	b.stepped += by
	return pick(b.dice, by, -by)
}

// swapStore puts an empty store in the place of the real one for a while, as a wrong address does.
func swapStore(b *blow) {
	if binding, _ := b.registry().Binding(context.Background()); binding.Stream == "" || b.swapped { // before a first run, any store is right
		return
	}
	if b.journal || b.goesBack { // workers would rebuild it, as they do after the fault empty-store
		return
	}
	d, data := b.span(), b.store.Snapshot()
	b.tell("for %v", d)
	b.store.PutBack(memstore.Snapshot{})
	b.swapped = true
	b.After(d, func() {
		b.store.PutBack(data)
		b.swapped = false
	})
}

func (b *blow) restartNATS() {
	d := b.span()
	b.tell("NATS is down for %v", d)
	b.nats.Restart(d)
}

// onDurable makes a fault of something that strikes the source's durable consumer, or the inbox's.
func onDurable(strike func(*blow, *natsmodel.Stream, *natsmodel.Durable)) func(*blow) {
	return func(b *blow) {
		s, d := b.source(), b.source().Durable(consumerName)
		if b.dice.chance(0.25) {
			s, d = b.ownStream(), b.inbox()
		}
		if d != nil && b.partitioned() {
			d = pick(b.dice, s.Durables()...)
		}
		// Before a first run, a durable consumer's settings and start are anyone's to choose.
		if progress, _, _ := b.registry().Progress(context.Background()); d != nil && !progress.Seen.IsZero() {
			strike(b, s, d)
		}
	}
}

func deleteDurable(b *blow, s *natsmodel.Stream, d *natsmodel.Durable) {
	b.replays++
	cfg := d.Config()
	if d.Delete(); b.dice.chance(0.5) {
		b.tell("%s", cfg.Name)
		return
	}
	b.tell("%s, and somebody makes it again, to begin with the next message", cfg.Name)
	cfg.DeliverPolicy, cfg.OptStartSeq = jetstream.DeliverNewPolicy, 0
	_, _ = s.CreateDurable(cfg) // its settings were good enough before
}

func editDurable(b *blow, s *natsmodel.Stream, d *natsmodel.Durable) {
	cfg := d.Config()
	switch b.dice.IntN(3) {
	case 0:
		cfg.HeadersOnly = true
		b.tell("%s is given headers_only", cfg.Name)
	case 1:
		// A key has one subject, so what is passed over is not overtaken, unless all is one key.
		if s != b.source() || b.order == ordered && !b.workload.keyed {
			return
		}
		cfg.FilterSubjects, cfg.FilterSubject = nil, pick(b.dice, "in.a", "in.*")
		if b.routed {
			cfg.FilterSubject += ".*"
		}
		b.tell("%s is given the filter %s", cfg.Name, cfg.FilterSubject)
	default:
		cfg.MaxDeliver = 1 + b.dice.IntN(2)
		b.tell("%s is given max_deliver %d", cfg.Name, cfg.MaxDeliver)
	}
	b.replays++
	_ = d.Update(cfg) // which a server allows
}

// loseTail takes up to n sequences off a stream, in a restart or in the change of a cluster's leader.
func (b *blow) loseTail(s *natsmodel.Stream, n int) []*natsmodel.Message {
	if !b.mayReuseSequences() {
		return nil
	}
	keep, restart := s.Last()-min(uint64(n), s.Last()), b.dice.chance(0.7)
	reconcile := restart && !b.oldServer || !b.mayStayAhead(s, keep)
	b.tell("stream %s goes back from sequence %d to %d; its durable consumer follows: %v", s.Config.Name, s.Last(), keep, reconcile)
	b.replays++
	lost := s.LoseTail(keep)
	if reconcile {
		s.Reconcile()
	}
	if restart {
		b.nats.Restart(b.span())
	} else {
		b.nats.Elect(b.span())
	}
	return lost
}

// loseInboxTail loses only marks, and firings that are acked. Others would be lost with their timers and
// letters, as the docs warn, and nothing could settle.
func loseInboxTail(b *blow) {
	s, d, n := b.ownStream(), b.inbox(), 0
	if d == nil {
		return
	}
	harmless := func(m *natsmodel.Message) bool {
		return m != nil && (b.ackedFirings[m] || subject.Matches(own.Marks(), m.Subject))
	}
	for harmless(s.Get(s.Last() - uint64(n))) {
		n++
	}
	if n > 0 && !b.goesBack { // with its marks goes the means to notice a rollback
		b.loseTail(s, scale(b.dice, 1, n+1))
	}
}
