package engine

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// puller asks a durable consumer for messages, over one subscription that outlasts its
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

// pullSilence is how long after its expiry a pull that was never answered is given up.
const pullSilence = time.Second

func newPuller(js jetstream.JetStream, f *feed) (*puller, error) {
	api := jetstream.DefaultAPIPrefix
	if opts := js.Options(); opts.Domain != "" {
		api = "$JS." + opts.Domain + ".API."
	} else if opts.APIPrefix != "" {
		api = strings.TrimSuffix(opts.APIPrefix, ".") + "."
	}
	p := &puller{
		conn: js.Conn(), request: api + "CONSUMER.MSG.NEXT." + f.spec.Stream + "." + f.spec.Name,
		inbox: js.Conn().NewInbox() + ".", messages: make(chan *nats.Msg, 4*maxPull),
	}
	var err error
	p.sub, err = p.conn.ChanSubscribe(p.inbox+"*", p.messages)
	return p, err
}

func (p *puller) close() { _ = p.sub.Unsubscribe() } // fails only if the connection is closed

// pull asks for up to n messages and size bytes, and hands over each as it comes, saying
// whether another is waiting. It returns when the server will send no more.
func (p *puller) pull(n, size int, expiry time.Duration, receive func(msg *nats.Msg, more bool)) error {
	p.pulls++
	reply := p.inbox + strconv.FormatUint(p.pulls, 36)
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, n, size, expiry)
	if err := p.conn.PublishRequest(p.request, reply, request); err != nil {
		return err
	}
	silence := time.NewTimer(expiry + pullSilence)
	defer silence.Stop()
	for heard := false; n > 0 && size > 0; {
		var msg *nats.Msg
		select {
		case msg = <-p.messages: // the usual case, and much cheaper than waiting on two channels
		default:
			select {
			case msg = <-p.messages:
			case <-silence.C:
				if !heard && len(p.messages) == 0 {
					return nats.ErrTimeout
				}
				heard = false
				silence.Reset(pullSilence)
				continue
			}
		}
		switch heard = true; {
		case msg.Reply != "":
			n, size = n-1, size-msg.Size()
			receive(msg, len(p.messages) > 0)
		case msg.Subject == reply:
			return pullStatus(msg.Header.Get("Status"), msg.Header.Get("Description"))
		}
	}
	return nil
}

// pullStatus reads the server's last word on a pull.
func pullStatus(code, description string) error {
	switch text := strings.ToLower(description); {
	case code == "404", code == "408", strings.Contains(text, "batch completed"), strings.Contains(text, "exceeds maxbytes"):
		return nil
	case strings.Contains(text, "consumer deleted"):
		return errGone
	default:
		return fmt.Errorf("the server answered %s %s", code, description)
	}
}
