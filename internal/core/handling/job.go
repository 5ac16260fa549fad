package handling

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/core/gate"
	"github.com/onceflow/onceflow/internal/format/envelope"
	"github.com/onceflow/onceflow/internal/format/limit"
	"github.com/onceflow/onceflow/internal/format/ownmsg"
	"github.com/onceflow/onceflow/internal/store"
	"github.com/onceflow/onceflow/internal/untrusted"
)

// WholeStream is the key under which an ordered consumer without keys commits.
const WholeStream = "\x00"

// Job is a message whose identity is known.
type Job struct {
	// Meta.Stamp is zero until the claim, unless the message had one before.
	Meta Meta
	Data []byte

	// Group is the key to claim under: Meta.Key, WholeStream or none.
	Group       string
	Token       store.TokenID
	Fingerprint uint64

	Gate gate.Group

	// Letter is the dead letter that this job redrives or discards, if any.
	Letter idgen.ID
	// Unblocks says that the letter blocks its key.
	Unblocks bool
	// Urgent says that it goes before the other messages of its key, even if that is blocked.
	Urgent bool

	// Final says that a refusal stands, even if newer code turns out to exist.
	Final bool

	replay *replayed // nil unless it may have been handled before a rollback

	value   any      // from Decode; dropped once a handler has had the chance to change it
	timerID idgen.ID // of a firing
	discard bool
	due     time.Time // of a delayed emit that has come through the inbox; Data is its entry
	wasDead bool      // Handler.Dead has had its chance already
	refusal error     // why the message is a dead letter without being handled
	unread  bool      // the refusal came before the message's own id was claimed
	reused  bool      // the refusal is that its id belongs to other content
	careful bool      // the rows of each message that it acts for are written at once
	erased  bool      // its key was, after it was stored

	strayKey string // of a misplaced message, for its letter, by which an erasure finds that

	change  *ownmsg.Change  // of a repair
	verdict *ownmsg.Verdict // that has been published on it, or nil
}

// Unread reports whether the message was refused before its key and id were known.
func (j *Job) Unread() bool { return j.unread }

// WasDead reports whether the message has been a dead letter that Handler.Dead was told of.
func (j *Job) WasDead() bool { return j.wasDead }

// Gated reports whether the job waits for its group's rate and breaker. A repair does not, and nor
// does one that is known to end without a run of the handler.
func (j *Job) Gated() bool {
	return j.refusal == nil && !j.discard && !j.isDelayedEmit() && j.change == nil && j.Meta.Timer != envelope.ErasedTimer
}

// Ids that onceflow makes up live apart from users' ids, and from each other.
const (
	userIDs     = ""
	positionIDs = "\x00position"
	timerIDs    = "\x00timer"
	letterIDs   = "\x00letter"
	delayIDs    = "\x00delay"
)

// Identify makes a job of a message from the source stream. Of meta, it reads
// the fields from Subject on.
func (r *Rules) Identify(job *Job, meta Meta, data []byte) {
	meta.Consumer = r.Name
	*job = Job{Meta: meta, Data: data}
	decoded, err := r.decode(&job.Meta, data)
	if err != nil {
		job.refusal, job.unread = err, true
		r.nameByPosition(job)
		return
	}
	job.value, job.Meta.Key = decoded.Value, decoded.Key
	r.findGroup(job)
	if decoded.ID == "" {
		r.nameByPosition(job)
		return
	}
	job.Meta.ID = decoded.ID
	r.name(job, userIDs, decoded.ID)
	job.Fingerprint = store.Fingerprint(decoded.Content)
}

// Misplace turns a job into one that ends as a dead letter, and leaves its key's entity to another partition.
func (r *Rules) Misplace(job *Job, inSubject, ofKey int) {
	job.refusal = fmt.Errorf("the subject says partition %d, but key %q belongs to partition %d, where it could not be handled in order; "+
		"correct the subject mapping or the producer. A redrive hands the message to the key's partition", inSubject, job.Meta.Key, ofKey)
	job.strayKey = job.Meta.Key
	job.Meta.Key, job.unread, job.Final, job.value, job.Gate = "", true, true, nil, gate.Group{}
	r.nameByPosition(job)
}

// IdentifyInbox makes a job of an inbox message, given as ownmsg.ParseInbox
// and Fill read it. Of meta, it reads the fields from Subject on.
func (r *Rules) IdentifyInbox(job *Job, meta Meta, kind ownmsg.Kind, l *ownmsg.Letter) {
	switch kind {
	case ownmsg.Delay:
		r.identifyDelayed(job, meta, l)
		return
	case ownmsg.Repair:
		r.identifyRepair(job, meta, l)
		return
	case ownmsg.Timer:
		meta.Consumer, meta.Key, meta.Timer, meta.ID = r.Name, l.Key, l.Timer, l.TimerID.String()
		*job = Job{Meta: meta, timerID: l.TimerID, Urgent: l.Timer == envelope.ErasedTimer}
		r.name(job, timerIDs, meta.ID)
		r.findGroup(job)
		return
	}

	meta = Meta{Consumer: r.Name, Subject: l.Subject, Header: l.Header, Stream: l.Stream, Sequence: l.Sequence, Stored: l.Stored}
	switch {
	case kind == ownmsg.Discard:
		*job = Job{Meta: meta, discard: true, timerID: l.TimerID}
		job.Meta.Key, job.Meta.Timer = l.Key, l.Timer
	case l.Timer == envelope.RepairTimer:
		r.identifyRepair(job, meta, l)
		job.Judged(new(ownmsg.Verdict))
	case l.Timer != "":
		*job = Job{Meta: meta, timerID: l.TimerID}
		job.Meta.Key, job.Meta.Timer = l.Key, l.Timer
		r.findGroup(job)
	default:
		r.Identify(job, meta, l.Data)
		// Under any other key, nothing would be left that could free the blocked one.
		if l.Blocking && l.Key != "" && job.Meta.Key != l.Key {
			if job.refusal == nil {
				job.refusal = fmt.Errorf("the message blocks key %q, but now has key %q; discard this letter, and publish the message again", l.Key, job.Meta.Key)
			}
			job.Meta.Key = l.Key
		}
	}
	job.Letter, job.Unblocks, job.Meta.Stamp, job.Meta.Redriven = l.ID, l.Blocking, l.Stamp, true
	job.Urgent = job.Urgent || job.Unblocks
	job.unread, job.wasDead = job.unread && l.Unread, !l.Unread && !l.ReusedID

	// A message that can be read at last takes its own id, which has no token
	// yet: its producer's duplicates may be dead letters too.
	// One that has got a key may even have been handled by that key's partition.
	if l.Unread && (job.Fingerprint != 0 || job.Meta.Key != "") {
		return
	}
	job.Meta.ID = l.MessageID
	r.name(job, letterIDs, l.ID.String())
}

// LetterTokens returns the key and the tokens, of which the commit that made a dead letter has
// finished one. If that was a redrive's, or the letter is a parked event's, they are older.
func (r *Rules) LetterTokens(l *ownmsg.Letter) (group string, tokens []store.TokenID) {
	var job Job
	if !l.Unread {
		job.Meta.Key = l.Key
	}
	for _, space := range []string{userIDs, positionIDs, timerIDs} {
		r.name(&job, space, l.MessageID)
		tokens = append(tokens, job.Token)
	}
	return job.Group, tokens
}

// Unreadable returns rules under which every message is refused with err, for one whose
// decoding has ended its goroutine.
func (r Rules) Unreadable(err error) *Rules {
	r.Handler.Decode = func(*Meta, []byte) (Decoded, error) { return Decoded{}, err }
	r.Handler.Gate = nil
	return &r
}

// Duplicate reports whether a job whose token is finished needs only an ack. If not,
// it has become a job that lets go of the key that its letter blocks.
func (r *Rules) Duplicate(job *Job) bool {
	if !job.Unblocks || job.Fingerprint == 0 {
		return true
	}
	job.discard = true
	r.name(job, letterIDs, job.Letter.String())
	return false
}

// Mismatch turns a job whose id belongs to other content into one that is
// recorded under its position, and ends as a dead letter.
func (r *Rules) Mismatch(job *Job) {
	job.refusal = fmt.Errorf("id %q was already used for a message with other content", job.Meta.ID)
	job.reused = true
	r.nameByPosition(job)
	if job.Letter != 0 { // the token of its position is already dead
		r.name(job, letterIDs, job.Letter.String())
	}
}

// findGroup asks the user's function for a job's group, and refuses the job if that fails.
func (r *Rules) findGroup(job *Job) {
	if r.Handler.Gate != nil && job.Gated() {
		var err error
		if job.Gate, err = r.askGroup(job); err != nil {
			job.Gate, job.refusal = gate.Group{}, fmt.Errorf("cannot find the message's group: %w", err)
		}
	}
	if job.Gate.Name == "" {
		job.Gate.Rate = r.Rate
	}
}

func (r *Rules) askGroup(job *Job) (g gate.Group, err error) {
	defer untrusted.Recover(&err)
	g = r.Handler.Gate(job.value, &job.Meta)
	return g, g.Check()
}

func (r *Rules) nameByPosition(job *Job) {
	m := &job.Meta
	m.ID = m.Stream + "/" + strconv.FormatUint(m.Sequence, 10) + "/" + strconv.FormatInt(m.Stored.UnixNano(), 10)
	r.name(job, positionIDs, m.ID)
}

func (r *Rules) name(job *Job, space, id string) {
	job.Group = job.Meta.Key
	if r.Ordered && !r.Handler.Keyed && !job.isDelayedEmit() {
		job.Group = WholeStream
	}
	job.Token, job.Fingerprint = store.NewTokenID(r.Name+space, job.Meta.Key, id), 0
}

func (r *Rules) decode(meta *Meta, data []byte) (d Decoded, err error) {
	defer untrusted.Recover(&err)
	if d, err = r.Handler.Decode(meta, data); err != nil {
		return d, fmt.Errorf("cannot decode the message: %w", untrusted.Error(err))
	}
	if d.ID == "" {
		d.ID = defaultID(meta.Header, data)
	}
	switch {
	case r.Handler.Keyed && d.Key == "":
		return d, errors.New("the message's key is empty")
	case len(d.Key) > limit.Key:
		return d, fmt.Errorf("the message's key has %d bytes; the limit is %d", len(d.Key), limit.Key)
	case len(d.ID) > limit.ID:
		return d, fmt.Errorf("the message's id has %d bytes; the limit is %d", len(d.ID), limit.ID)
	}
	return d, nil
}
