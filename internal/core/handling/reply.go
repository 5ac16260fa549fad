package handling

import (
	"errors"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/format/limit"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/text"
	"github.com/onceflow/onceflow/internal/untrusted"
)

const (
	// answerRoom is what a reply leaves free in a message, for the rest of its answer.
	answerRoom = 128
	// maxAnswerError is how much of a dead letter's cause its caller is told.
	maxAnswerError = 512
)

// Reply makes v the reply to the message with a stamp. Only the run's own message can have one:
// a parked event's caller has had its answer, and a timer has no caller.
func (r *Run) Reply(to idgen.ID, v any) error {
	data, err := Marshal(r.Handler().Codec, v)
	if err != nil {
		return Permanentf("reply: %w", untrusted.Error(err))
	}
	if most := min(limit.Reply, r.world.MaxPayload()-answerRoom); len(data) > most {
		return Permanentf("reply: it takes %d bytes; the limit is %d", len(data), most)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.finished {
		return ErrFinished
	}
	if r.compensating {
		return errors.New("WithOnDead cannot reply: the caller is told of the dead letter")
	}
	if to == r.Job.Meta.Stamp && r.Job.timerID == 0 {
		r.reply, r.replied = append([]byte{byte(ownmsg.Replied)}, data...), r.replied+len(data)
	}
	return nil
}

// Parked notes that the run's message has been put aside, for a caller that gets no reply.
func (r *Run) Parked() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reply == nil {
		r.reply = []byte{byte(ownmsg.Parked)}
	}
}

// ReplySize is about how many bytes of replies the turn has.
func (t *Turn) ReplySize() int { return t.replied }

// Called returns the digest of a request whose caller waits for an answer, or "". The first answer
// stands, so a redrive gives none, unless it finishes the message's own token.
func (j *Job) Called() string {
	if j.Letter != 0 && j.Fingerprint == 0 {
		return ""
	}
	return ownmsg.Names(j.Meta.Consumer).Called(j.Meta.Header)
}

// Answer returns what a caller is told of a job, given its finished token. cause is why it has
// just become a dead letter, or nil.
func (j *Job) Answer(token *store.Token, cause error) ownmsg.Answer {
	a := answerOf(token, cause)
	if a.Sequence, a.Digest = j.Meta.Sequence, j.Called(); j.reused {
		a.Ending = ownmsg.ReusedID
	}
	return a
}

// answerOf returns the Ending and Body that a finished token stands for.
func answerOf(token *store.Token, cause error) ownmsg.Answer {
	switch {
	case token.State == store.Dead && cause != nil:
		return ownmsg.Answer{Ending: ownmsg.Dead, Body: []byte(text.Clip(cause.Error(), maxAnswerError))}
	case token.State == store.Dead:
		return ownmsg.Answer{Ending: ownmsg.Dead}
	case len(token.Result) == 0:
		return ownmsg.Answer{Ending: ownmsg.NoReply}
	}
	return ownmsg.Answer{Ending: ownmsg.Ending(token.Result[0]), Body: token.Result[1:]}
}
