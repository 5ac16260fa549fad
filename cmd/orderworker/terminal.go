package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/mattn/go-isatty"
)

func isTerminal(f *os.File) bool { return isatty.IsTerminal(f.Fd()) && os.Getenv("TERM") != "dumb" }

// progress is a line that is redrawn on a terminal, and repeated anywhere else.
type progress struct {
	out         *os.File
	live, drawn bool
}

func newProgress(out *os.File) *progress { return &progress{out: out, live: isTerminal(out)} }

func (p *progress) update(line string) {
	if !p.live {
		p.note(line)
		return
	}
	_, _ = fmt.Fprint(p.out, "\r", line, "\x1b[K")
	p.drawn = true
}

// note prints a line that stays.
func (p *progress) note(line string) {
	p.clear()
	_, _ = fmt.Fprintln(p.out, line)
}

func (p *progress) clear() {
	if p.drawn {
		_, _ = fmt.Fprint(p.out, "\r\x1b[K")
		p.drawn = false
	}
}

// safe returns users' text as it is if a terminal would show it plainly, and
// otherwise quoted, with escapes.
func safe(text string) string {
	if text != strings.TrimSpace(text) || strings.HasPrefix(text, `"`) || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return strings.ToValidUTF8(text, "\ufffd")
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
