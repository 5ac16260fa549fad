package handling

import (
	"time"

	"github.com/onceflow/onceflow/internal/format/envelope"
)

// This file is all that handling knows of state machines. A machine may leave work in its entity,
// with a timer of its own to come back to it. Such a timer must reach the machine in the end,
// whatever the handler, a hook or an operator does. What the timer is for is the machine's concern.

// machineReprieve is when a machine's timer comes again, once its dead letter has been discarded.
const machineReprieve = 24 * time.Hour

// UseMachine notes that a state machine, known by its diagram, plays the message. It
// reports false if another has done so.
func (r *Run) UseMachine(diagram *[]byte) bool {
	if r.machine == nil {
		r.machine = diagram
		r.world.Describe(diagram)
	}
	return r.machine == diagram
}

// transitionsPerVersion is more than a message can make, with all the events that it releases.
const transitionsPerVersion = 100_000

// NextTransition returns the number of the entity's next transition. It is made of the entity's
// version, so it takes no room, and rises for entities that were stored without it.
func (r *Run) NextTransition() int64 { return (r.Version+1)*transitionsPerVersion + r.transitions }

// CountTransition uses up that number.
func (r *Run) CountTransition() {
	if r.transitions++; r.transitions >= transitionsPerVersion {
		r.Fail(Permanentf("one message may make at most %d transitions", transitionsPerVersion-1))
	}
}

// forMachine reports whether the run's message is a machine's timer.
func (r *Run) forMachine() bool { return envelope.IsMachineTimer(r.Job.Meta.Timer) }

// checkMachineRan refuses a run that has kept a machine's timer from it.
func (r *Run) checkMachineRan() error {
	if r.forMachine() && r.machine == nil && !r.plainRepair {
		return Permanentf("the handler did not pass timer %q to its state machine, whose parked events would wait for ever", r.Job.Meta.Timer)
	}
	return nil
}

// keepMachineTimer sets the run's timer again if it is a machine's. Its discarded letter does not
// contain the machine's work, which must not go with it.
func (r *Run) keepMachineTimer() {
	if r.forMachine() {
		r.SetTimerAt(r.Job.Meta.Timer, r.Job.Meta.Now.Add(machineReprieve))
	}
}

// wakeMachine makes a machine's timers due now, since it stopped its work when the key was blocked.
func (r *Run) wakeMachine() {
	for _, t := range r.Entity.Timers { // a snapshot
		if envelope.IsMachineTimer(t.Name) {
			r.SetTimerAt(t.Name, r.Job.Meta.Now)
		}
	}
}
