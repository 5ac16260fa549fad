package broker

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// MaxPull is the most messages in one pull.
	MaxPull = 1024
	// pullBytes is the most bytes in one pull, unless a single message is larger.
	pullBytes = 4 << 20
	// pullSilence is how long after its expiry a pull that was never answered is given up.
	pullSilence = time.Second
)

var errTooLarge = errors.New("the next message is larger than the pull")

// puller asks a consumer for messages, over one subscription that outlasts its
// pulls. jetstream's Fetch unsubscribes a second after a pull has expired, so on a slow
// link or a starved machine it drops deliveries, which then wait for a lease. Consume
// keeps a buffer in which ack deadlines run.
type puller struct {
	conn     *nats.Conn
	request  string // the subject of pulls
	inbox    string // each pull's reply subject is this and its number
	sub      *nats.Subscription
	messages chan *nats.Msg
	pulls    uint64
}

// NewPuller implements Broker.
func (c *Client) NewPuller(stream, consumer string) (Puller, error) {
	p := &puller{
		conn: c.js.Conn(), request: c.api + "CONSUMER.MSG.NEXT." + stream + "." + consumer,
		inbox: c.js.Conn().NewInbox() + ".", messages: make(chan *nats.Msg, 4*MaxPull),
	}
	var err error
	p.sub, err = p.conn.ChanSubscribe(p.inbox+"*", p.messages)
	return p, err
}

func (p *puller) Close() { _ = p.sub.Unsubscribe() } // fails only if the connection is closed

func (p *puller) Pull(limits *jetstream.ConsumerConfig, n int, expiry time.Duration, receive func(Delivery, bool)) error {
	n, expiry = within(n, limits.MaxRequestBatch), within(expiry, limits.MaxRequestExpires)
	err := p.pull(n, within(pullBytes, limits.MaxRequestMaxBytes), expiry, receive)
	if errors.Is(err, errTooLarge) { // a pull that names no size is within every limit
		return p.pull(1, 0, expiry, receive)
	}
	return err
}

// within applies a limit, where zero is none.
func within[N ~int | ~int64](n, limit N) N {
	if limit > 0 {
		return min(n, limit)
	}
	return n
}

func (p *puller) pull(n, size int, expiry time.Duration, receive func(Delivery, bool)) error {
	p.pulls++
	reply := p.inbox + strconv.FormatUint(p.pulls, 36)
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, n, size, expiry)
	if err := p.conn.PublishRequest(p.request, reply, request); err != nil {
		return err
	}
	silence := time.NewTimer(expiry + pullSilence)
	defer silence.Stop()
	for heard, got, bytes := false, 0, 0; got < n && (size == 0 || bytes < size); {
		var msg *nats.Msg
		select {
		case msg = <-p.messages: // the usual case, and much cheaper than waiting on two channels
		default:
			select {
			case msg = <-p.messages:
			case <-silence.C:
				if !heard && len(p.messages) == 0 {
					return unanswered(p.conn, p.request, nats.ErrTimeout)
				}
				heard = false
				silence.Reset(pullSilence)
				continue
			}
		}
		switch heard = true; {
		case msg.Reply != "":
			got, bytes = got+1, bytes+msg.Size()
			d, err := delivery(msg)
			if err != nil {
				return err
			}
			receive(d, len(p.messages) > 0)
		case msg.Subject == reply:
			return pullStatus(msg.Header.Get("Status"), msg.Header.Get("Description"), got)
		}
	}
	return nil
}

// delivery reads what the server says of a message in the subject of its answers, without the allocation
// of Msg.Metadata. That is $JS.ACK, a domain and an account's hash on some servers, the stream, the
// consumer, five numbers, and perhaps more.
func delivery(msg *nats.Msg) (Delivery, error) {
	rest, ok := strings.CutPrefix(msg.Reply, "$JS.ACK.")
	names := 2
	if strings.Count(rest, ".") > 6 {
		names = 4
	}
	for range names {
		_, rest, _ = strings.Cut(rest, ".")
	}
	var numbers [5]uint64
	for i := range numbers {
		digits := 0
		for ; digits < len(rest) && rest[digits]-'0' < 10; digits++ {
			numbers[i] = 10*numbers[i] + uint64(rest[digits]-'0')
		}
		if !ok || digits == 0 || digits < len(rest) && rest[digits] != '.' {
			return Delivery{}, fmt.Errorf("%w: its reply subject is %q", nats.ErrNotJSMessage, msg.Reply)
		}
		rest = rest[min(digits+1, len(rest)):]
	}
	return Delivery{
		Subject: msg.Subject, Header: msg.Header, Data: msg.Data, Reply: msg.Reply,
		Again: numbers[0] > 1, Sequence: numbers[1], Number: numbers[2], Stored: time.Unix(0, int64(numbers[3])), Pending: numbers[4],
	}, nil
}

// pullStatus reads the server's last word on a pull.
func pullStatus(code, description string, got int) error {
	switch text := strings.ToLower(description); {
	case strings.Contains(text, "exceeds maxbytes") && got == 0:
		return errTooLarge
	case code == "404", code == "408", strings.Contains(text, "batch completed"), strings.Contains(text, "exceeds maxbytes"):
		return nil
	case strings.Contains(text, "consumer deleted"):
		return ErrDeleted
	default:
		return fmt.Errorf("the server answered %s %s", code, description)
	}
}
