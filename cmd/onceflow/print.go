package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/onceflow/onceflow/admin"
	"github.com/onceflow/onceflow/internal/cli/terminal"
)

// printer writes a command's output. Nothing that passes through it reaches the
// terminal as a control character.
type printer struct {
	out   *bufio.Writer
	table *tabwriter.Writer
	err   error
}

func newPrinter(w io.Writer) *printer {
	out := bufio.NewWriter(w)
	return &printer{out: out, table: tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
}

// row prints cells, aligned with those of the rows next to it.
func (p *printer) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if t, ok := cell.(time.Time); ok {
			cell = t.UTC().Format("2006-01-02 15:04:05Z")
		}
		texts[i] = cmp.Or(terminal.Escape(fmt.Sprint(cell)), "-")
	}
	_, _ = fmt.Fprintln(p.table, strings.Join(texts, "\t"))
}

// line ends any table, and prints a line.
func (p *printer) line(format string, args ...any) {
	_ = p.table.Flush()
	_, _ = fmt.Fprintln(p.out, terminal.Escape(fmt.Sprintf(format, args...)))
}

// block prints text of several lines, indented.
func (p *printer) block(text string) {
	for line := range strings.Lines(text) {
		p.line("  %s", strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    "))
	}
}

// header prints a row for each value of a message's header.
func (p *printer) header(header nats.Header) {
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			p.row("header", name+": "+value)
		}
	}
}

// content prints a payload: JSON indented, other text as it is, the rest in hex.
func (p *printer) content(c admin.Content) {
	var indented bytes.Buffer
	switch {
	case c.Binary != nil:
		p.block(hex.Dump(c.Binary))
	case len(c.Text) > 100 && json.Indent(&indented, []byte(c.Text), "", "  ") == nil:
		p.block(indented.String())
	default:
		p.block(c.Text)
	}
}

// object prints a value as one line of JSON.
func (p *printer) object(v any) {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	p.err = cmp.Or(p.err, encoder.Encode(v))
	_, _ = p.out.Write(terminal.EscapeJSON(line.Bytes()))
}

// flush returns the first error of all that was printed.
func (p *printer) flush() error { return cmp.Or(p.err, p.table.Flush(), p.out.Flush()) }

// brief is the first line of a text, cut to fit a table.
func brief(text string, width int) string {
	line, _, more := strings.Cut(strings.TrimSpace(text), "\n")
	if runes := []rune(line); len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	if more {
		return line + " …"
	}
	return line
}
