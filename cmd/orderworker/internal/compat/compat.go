// Package compat holds what each stored format's release wrote, and a test that
// opens it with today's code and carries on. It has no code but its tests.
//
// A fixture is the folder testdata/formatN/STORE, with these files:
//
//	store.redis or store.sql   the commands or statements that make the store again
//	streams.txt                the streams, their durable consumers and their messages
//	notes.json                 what the release handed out, such as an order's reference
//
// A fixture never changes once its format is released. If the test fails, users'
// data would fail in the same way: make the code read it. After raising
// ownmsg.Format, write the new format's fixtures with
//
//	go test ./cmd/orderworker/internal/compat -run TestRecord -record
//
// That can be repeated until the format is released; then raise the constant released.
package compat
