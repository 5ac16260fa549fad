package broker

import (
	"testing"

	"github.com/nats-io/nats.go"
)

func TestADeliveryIsReadAsTheClientLibraryReadsIt(t *testing.T) {
	for _, reply := range []string{
		"$JS.ACK.IN.c.1.20.30.1798688316982000123.0",
		"$JS.ACK.1.2.3.20.30.1798688316982000123.7",
		"$JS.ACK._.hash.IN.c.2.20.30.1798688316982000123.7",
		"$JS.ACK.hub.hash.IN.c.1.20.30.1798688316982000123.7.later",
		"$JS.ACK.IN.c.1.20.30.1798688316982000123.7.8",
		"$JS.ACK.IN.c.1.20.30.1798688316982000123",
		"_INBOX.x.IN.c.1.20.30.1798688316982000123.0",
	} {
		msg := &nats.Msg{Reply: reply, Sub: new(nats.Subscription)}
		got, err := delivery(msg)
		switch want, refused := msg.Metadata(); {
		case (err != nil) != (refused != nil):
			t.Errorf("%s: the error is %v, want %v", reply, err, refused)
		case err != nil:
		case got.Sequence != want.Sequence.Stream, got.Number != want.Sequence.Consumer, got.Again != (want.NumDelivered > 1),
			got.Pending != want.NumPending, !got.Stored.Equal(want.Timestamp):
			t.Errorf("%s: got %+v, want %+v", reply, got, want)
		}
	}
}
