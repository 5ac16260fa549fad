package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/idgen"
	"github.com/onceflow/onceflow/internal/cli/command"
)

func filterFlags() []cli.Flag {
	var flags []cli.Flag
	for _, f := range [][2]string{
		{"since", "letters from `TIME` on: 2h, 3d, 2026-12-24, '2026-12-24 23:00' (UTC) or RFC 3339"},
		{"until", "letters from before `TIME`"},
		{"key", "letters of this `KEY` or, if they have none, of the message with this id"},
		{"mentions", "letters whose message has `TEXT` as a whole word in its id, subject, header or data"},
		{"error", "letters whose error holds `TEXT`, in any case"},
		{"cause", "letters of one group of 'dead list --group', by its `ID`"},
		{"build", "letters whose build holds `TEXT`"},
	} {
		flags = append(flags, &cli.StringFlag{Name: f[0], Usage: f[1], Category: "Filter", OnlyOnce: true})
	}
	return append(flags, &cli.IntFlag{
		Name: "limit", Usage: "only the first `N`, in stream order", Category: "Filter",
		HideDefault: true, Config: decimal, Validator: positive[int],
	})
}

// filter reads filterFlags, and the ids that follow the consumer's name.
func (op *operation) filter() (f admin.Filter, err error) {
	// A script's unset variable must not widen what is discarded.
	for _, name := range []string{"since", "until", "key", "mentions", "error", "cause", "build"} {
		if op.IsSet(name) && op.String(name) == "" {
			return f, command.UsageError(op.Command, "--%s is empty", name)
		}
	}
	f = admin.Filter{Key: op.String("key"), Mentions: op.String("mentions"), Error: op.String("error"), Cause: op.String("cause"), Build: op.String("build"), Limit: op.Int("limit")}
	for name, t := range map[string]*time.Time{"since": &f.Since, "until": &f.Until} {
		if !op.IsSet(name) {
			continue
		}
		if *t, err = parseTime(op.String(name), time.Now()); err != nil {
			return f, command.UsageError(op.Command, "--%s: %v", name, err)
		}
	}
	for _, arg := range op.Args().Tail() {
		id, err := idgen.Parse(strings.TrimSpace(arg))
		if err != nil {
			return f, command.UsageError(op.Command, "%.40q is not the id of a dead letter; for a key, use --key", arg)
		}
		f.IDs = append(f.IDs, id)
	}
	return f, nil
}

// parseAge reads a duration, which may be in days.
func parseAge(text string) (_ time.Duration, ok bool) {
	span, scale := strings.TrimSpace(text), int64(1)
	if days, ok := strings.CutSuffix(span, "d"); ok {
		span, scale = days+"h", 24
	}
	d, err := time.ParseDuration(span)
	return time.Duration(int64(d) * scale), err == nil && d >= 0 && d.Hours()*float64(scale) < 100*365*24
}

// parseTime reads a moment, or a duration before now.
func parseTime(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	if age, ok := parseAge(text); ok {
		return now.Add(-age), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.40q is no time: use 90m, 3d, 2026-12-24 or 2026-12-24T23:00:00+01:00", text)
}
