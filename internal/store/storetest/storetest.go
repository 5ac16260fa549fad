// Package storetest checks a backend against the contract in package store.
//
// No case depends on speed. A lease that must hold lasts an hour; one that must
// lapse lasts a millisecond, and the case waits for the store's clock to pass it.
package storetest

import (
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/onceflow/onceflow/internal/store"
)

// Run runs the suite on the backend that open returns. Cases run in parallel,
// each in a scope of its own, so the server may be shared.
func Run(t *testing.T, open func(t *testing.T) store.Backend) { run(t, open(t)) }

// RunBound is Run with a permit in the calls about tokens and entities, as a worker makes them.
func RunBound(t *testing.T, open func(t *testing.T) store.Backend) {
	run(t, open(t), "Claim", "Commit", "Lease", "Entity", "Bytes", "Restore", "Scan", "Index", "Race", "Model")
}

func run(t *testing.T, backend store.Backend, boundTopics ...string) {
	for _, topic := range []struct {
		name  string
		cases []testCase
	}{
		{"Claim", claimCases},
		{"Commit", commitCases},
		{"Lease", leaseCases},
		{"Entity", entityCases},
		{"Bytes", bytesCases},
		{"Permit", permitCases},
		{"Share", shareCases},
		{"Parcel", parcelCases},
		{"Queue", queueCases},
		{"Timer", timerCases},
		{"Register", registerCases},
		{"Counter", counterCases},
		{"Restore", restoreCases},
		{"Scan", scanCases},
		{"Index", indexCases},
		{"Race", raceCases},
		{"Model", modelCases},
	} {
		for _, c := range topic.cases {
			t.Run(topic.name+"/"+c.name, func(t *testing.T) {
				t.Parallel()
				e := &env{T: t, b: backend, scope: store.Scope{Name: fmt.Sprintf("test-%016x", store.Nonce())}}
				if slices.Contains(boundTopics, topic.name) {
					e = e.bound()
				}
				c.run(e)
			})
		}
	}
}

type testCase struct {
	name string
	run  func(*env)
}

const (
	long     = time.Hour
	short    = time.Millisecond
	patience = 2 * time.Minute
)

// env is a case's test, backend and scope.
type env struct {
	*testing.T
	b     store.Backend
	scope store.Scope
}

// in returns the same case in another scope.
func (e *env) in(scope store.Scope) *env { return &env{T: e.T, b: e.b, scope: scope} }

func (e *env) must(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

func (e *env) check(ok bool, format string, args ...any) {
	e.Helper()
	if !ok {
		e.Fatalf(format, args...)
	}
}

func equal[T any](e *env, what string, got, want T) {
	e.Helper()
	if !reflect.DeepEqual(got, want) {
		e.Fatalf("%s:\n got %.600s\nwant %.600s", what, fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))
	}
}

func (e *env) eventually(what string, cond func() bool) {
	e.Helper()
	for start := time.Now(); !cond(); time.Sleep(2 * time.Millisecond) {
		e.check(time.Since(start) < patience, "gave up waiting for %s", what)
	}
}

func (e *env) now() time.Time {
	e.Helper()
	_, now, err := e.b.Registers(e.Context(), e.scope.Name, "clock")
	e.must(err)
	return now
}

// pass waits until more than d has passed by the store's clock.
func (e *env) pass(d time.Duration) {
	e.Helper()
	end := e.now().Add(d)
	e.eventually("the store's clock", func() bool { return e.now().After(end) })
}
