package main

import (
	"context"
	"fmt"
	"time"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/cli/terminal"
)

// file returns the second argument, or "" for standard input or output.
func (op *operation) file() string {
	if path := op.Args().Get(1); path != "-" {
		return path
	}
	return ""
}

func (op *operation) warnAndConfirm(ctx context.Context, warnings []string, question string) error {
	for _, warning := range warnings {
		op.note("%s", warning)
	}
	return op.confirm(ctx, question)
}

// progress returns a function that notes the totals so far: at once, and then every two seconds.
func (op *operation) progress(verb string) func(admin.Totals) {
	var last time.Time
	return func(totals admin.Totals) {
		if time.Since(last) >= 2*time.Second {
			last = time.Now()
			op.note("%s so far: %s", verb, describeTotals(totals))
		}
	}
}

func describeTotals(t admin.Totals) string {
	entities := fmt.Sprint(t.Entities, " entities")
	if t.Entities == 1 {
		entities = "1 entity"
	}
	return fmt.Sprintf("%s, %s, %s and %s", entities, terminal.Count(t.Tokens, "token"), terminal.Count(t.Timers, "timer"), terminal.Count(t.Emits, "unsent emit"))
}
