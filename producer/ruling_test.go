package producer_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/testing/rig"
	"github.com/onceflow/onceflow/internal/testing/testenv"
	"github.com/onceflow/onceflow/producer"
)

func anOperatorFreesAStuckKey(t *testing.T, s *shop) {
	ctx, a, key := t.Context(), admin.New(s.JS, s.Store), producer.WithKey("k")
	s.send("junk", "discarded", key)
	s.send("typo", "redirected", key, producer.WithID("mine"))
	s.send("out.x", "behind", key)
	s.run(s.Producer)

	var (
		outbox *admin.Outbox
		ids    = map[string]string{}
	)
	testenv.Eventually(t, "three overdue messages, and advice", func() bool {
		shop := rig.Must(a.Producer(ctx, "shop"))(t)
		outbox = shop.Outbox()
		for _, e := range rig.Collect(t, outbox.Overdue(ctx)) {
			ids[e.Subject] = e.ID
		}
		return len(ids) == 3 && slices.ContainsFunc(rig.Must(shop.Status(ctx))(t).Stalls, func(n admin.Notice) bool {
			return strings.Contains(n.Message, "`onceflow outbox discard shop --producer`")
		})
	})
	s.OK(outbox.Discard(ctx, ids["junk"]))
	s.OK(outbox.Redirect(ctx, "out.mended", ids["typo"]))
	s.HastenRulings("rulings/producer:shop")
	s.wantOut("redirected", "behind")
	if m := s.Messages("OUT")[0]; m.Subject != "out.mended" || m.Header.Get("Nats-Msg-Id") != "mine" {
		t.Errorf("%+v", m)
	}
}
