package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"
)

// scope owns the processes and folders of one run. It is as much of a testing.TB as
// package testenv needs to start real servers, and fails as a test does: at once.
type scope struct {
	testing.TB
	ctx      context.Context
	cleanups []func()
	err      error
}

// abort is the panic that ends a failed scope.
type abort struct{}

// within runs body, cleans up after it, and returns why it failed, if it did.
func within(ctx context.Context, body func(*scope)) (err error) {
	s := &scope{ctx: ctx}
	defer func() {
		for _, cleanup := range slices.Backward(s.cleanups) {
			s.try(cleanup)
		}
		err = s.err
	}()
	s.try(func() { body(s) })
	return nil
}

func (s *scope) try(f func()) {
	defer func() {
		if r := recover(); r != nil && r != (abort{}) {
			panic(r)
		}
	}()
	f()
}

func (s *scope) Helper()                  {}
func (s *scope) Context() context.Context { return s.ctx }
func (s *scope) Cleanup(f func())         { s.cleanups = append(s.cleanups, f) }
func (s *scope) Failed() bool             { return s.err != nil && s.ctx.Err() == nil }
func (s *scope) Skip(args ...any)         { s.Fatal(args...) }
func (s *scope) Fatal(args ...any)        { s.Fatalf("%s", fmt.Sprint(args...)) }

func (s *scope) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *scope) Fatalf(format string, args ...any) {
	s.err = errors.Join(s.err, fmt.Errorf(format, args...))
	panic(abort{})
}

func (s *scope) TempDir() string {
	dir, err := os.MkdirTemp("", "onceflow-bench-")
	s.check(err, "make a folder")
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (s *scope) check(err error, doing string) {
	if err != nil {
		s.Fatalf("%s: %v", doing, err)
	}
}

func (s *scope) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-s.ctx.Done():
		s.Fatal("interrupted")
	}
}
