package main_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/traffic"
	"github.com/onceflow/onceflow/internal/testing/testenv"
)

func TestSendReportsBadLinesAndSendsTheRest(t *testing.T) {
	t.Parallel()
	s := newSite(t, sqliteURL(t))
	stream, err := s.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}, MaxMsgSize: 1000})
	succeed(t, err)
	good := []string{`{"id":1,"type":"order.shipped","order_id":"a b.*","note":1.50}`, `{"id":1,"type":"order.delivered","order_id":"a b.*"}`}
	padded := func(n int) string { return good[0][:len(good[0])-1] + `,"x":"` + strings.Repeat("x", n) + `"}` }
	file := "\ufeff" + strings.Join([]string{
		good[0], "", `{"id":2,"type":"order.ship`, `{"id":3,"type":"order.shipped"}`, padded(2 << 20), good[1], padded(2000), good[0],
	}, "\r\n")

	s.command(file, []string{"send", "-"}, 1,
		"line 3: not sent: the event is not valid JSON", "line 4: not sent: field order_id is missing",
		"line 5: not sent: the event is too large", "line 7: not sent: the stream refuses it", "sent 3 events", "4 bad events not sent")
	for i, want := range append(good, good[0]) {
		msg, err := stream.GetMsg(t.Context(), uint64(i+1))
		succeed(t, err)
		if string(msg.Data) != want || len(msg.Header) > 0 {
			t.Errorf("message %d is %s with %v", i+1, msg.Data, msg.Header)
		}
	}
	s.command("[\n"+good[0]+",\n"+good[1]+"\n]", []string{"send", "-"}, 0, "sent 2 events")
	s.command("["+good[0], []string{"send", "-"}, 1, "sent 1 event ", "no closing ]")
	s.command("{\x00}\x00", []string{"send", "-"}, 1, "sent 0 events", "save it with a byte order mark")
}

func TestSendTakesCSVWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	s := newSite(t, sqliteURL(t))
	const file = "\ufeffOrders of March\r\n\r\nType;ID;Order ID;Amount;Currency\r\norder.created;1;A;4999;eur\r\n"
	s.command(file+"order.created;1;B;49,99;eur\r\norder.shipped;2;1.2E+17\r\n", []string{"send", "-"}, 1,
		"row 5: not sent: amount 49,99 is ambiguous", "row 6: not sent: order_id 1.2E+17", "nothing was sent", "2 rows")
	s.command(file, []string{"send", "-"}, 0, "sent 1 event ")
	stream, err := s.js.Stream(t.Context(), "ORDERS")
	succeed(t, err)
	msg, err := stream.GetLastMsgForSubject(t.Context(), "orders.>")
	succeed(t, err)
	if msg.Sequence != 1 || string(msg.Data) != `{"id":"1","type":"order.created","order_id":"A","amount":4999,"currency":"EUR"}` {
		t.Errorf("message %d is %s", msg.Sequence, msg.Data)
	}
}

func TestSendPublishesAsItReadsAndSaysWhereItStopped(t *testing.T) {
	t.Parallel()
	s := newSite(t, sqliteURL(t))
	reader, writer, err := os.Pipe()
	succeed(t, err)
	defer reader.Close()
	defer writer.Close()
	p := s.launch(reader, "send", "-")
	_, err = writer.WriteString(`{"id":1,"type":"order.shipped","order_id":1}` + "\n")
	succeed(t, err)
	testenv.Eventually(t, "the event to be stored", func() bool {
		stream, err := s.js.Stream(t.Context(), "ORDERS")
		return err == nil && stream.CachedInfo().State.Msgs > 0
	})
	p.Signal(syscall.SIGINT)
	if code := p.Wait(); code != 1 || !strings.Contains(p.Output(), "interrupted; the events after line 1 are not confirmed") {
		t.Errorf("send exits %d:\n%s", code, p.Output())
	}
}

func TestShow(t *testing.T) {
	t.Parallel()
	s := newSite(t, sqliteURL(t))
	secrets := filepath.Join(s.dir, "secrets")
	succeed(t, os.WriteFile(secrets, []byte("\ufeff# oldest first, one a line\r\n-\r\nthe secret that seals today\r\n# rotated on 2026-03-01\r\n"), 0o600))
	s.start("--ref-secret-file", secrets, "--public-url", "https://shop.example")
	const id = "A\x1b[2J\u202e\u009b"
	s.command(strings.ReplaceAll(`
		{"id":"e1","type":"order.created","order_id":#,"amount":9223372036854775807,"currency":"eur"}
		{"id":"e2","type":"payment.succeeded","order_id":#,"payment_id":"p\t1","amount":9007199254740993,"currency":"EUR"}
		{"id":"e3","type":"order.shipped","order_id":#}`, "#", `"A\u001b[2J\u202e\u009b"`), []string{"send", "-"}, 0)
	streams, _ := s.audit(traffic.Watch{})
	ref := streams.Notifications[0].Ref
	if link := streams.Notifications[0].Link; link != "https://shop.example/r/"+ref {
		t.Errorf("the link is %q", link)
	}

	text := s.command("", []string{"show", id}, 0,
		ref, "awaiting_payment", "9223372036854775807 EUR", `"p\t1"`, "Parked", "order.shipped", "History", "payment.succeeded").Stdout()
	s.command("", []string{"show", ref}, 1, "not found") // it takes the secret
	s.env = append(s.env, "ONCEFLOW_REF_SECRET=-,the secret that seals today")
	asJSON := s.command("", []string{"show", "--json", ref}, 0, "9007199254740993").Stdout()
	if strings.ContainsAny(text+asJSON, "\x1b\u202e\u009b\t") {
		t.Errorf("control characters reach the terminal: %q", text+asJSON)
	}
	var got struct {
		OrderID              string `json:"order_id"`
		Ref, State, Currency string
		Version, Amount      int64
		Parked, History      []struct{ Type string }
	}
	succeed(t, json.Unmarshal([]byte(asJSON), &got))
	if got.OrderID != id || got.Ref != ref || got.State != "awaiting_payment" || got.Currency != "EUR" || got.Version != 3 ||
		got.Amount != 1<<63-1 || len(got.Parked) != 1 || got.Parked[0].Type != "order.shipped" || len(got.History) < 3 {
		t.Errorf("got %+v", got)
	}
	s.command("", []string{"show", "--json", "nothing"}, 1, "not found")
	s.command("", []string{"show", id, "--store", "sqlite:" + filepath.Join(s.dir, "typo.db")}, 1, "not found", "typo.db does not exist")
}
