package main

import (
	"cmp"
	"fmt"
	"html"
	"slices"
	"strings"
)

// charted are the workloads in which onceflow meets its peers.
var charted = []string{"dedupe", "orders", "always", "postgres"}

const (
	chartWidth, margin  = 760, 20
	barsFrom, barsWidth = 240, 430
	rowHeight, barGap   = 24, 3
)

// The chart paints its own background, since a page's theme need not be the one that
// the browser reports to an image.
const chartStyle = `<style>
text { font: 13px system-ui, -apple-system, "Segoe UI", sans-serif; fill: #1f2328 }
.page { fill: #fff; stroke: #d1d9e0 } .title, .ours { font-weight: 600 } .title { font-size: 15px }
.note { fill: #59636e } rect.ours { fill: #0969da } rect.peer { fill: #8c959f }
rect.ceiling { fill: none; stroke: #8c959f; stroke-dasharray: 4 3 } path { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .page { fill: #0d1117; stroke: #3d444d } .note { fill: #9198a1 }
  rect.ours { fill: #4493f8 } rect.peer { fill: #656c76 } path { stroke: #f0f6fc }
}
</style>
`

// chart draws the rates as SVG, or returns "" if there are none.
func (r results) chart() string {
	var body strings.Builder
	y := margin
	for _, w := range workloads {
		if m, ok := r[w.name]; ok && slices.Contains(charted, w.name) {
			y = drawPanel(&body, y, w, m) + margin
		}
	}
	if body.Len() == 0 {
		return ""
	}
	const caption = "Events a second: the median, and a line from the slowest run to the fastest. Each panel has its own scale."
	height := y + margin + 8
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>Events a second, for onceflow and its peers</title>
%s<rect class="page" x="0.5" y="0.5" width="%d" height="%d" rx="6"/>
%s<text class="note" x="%d" y="%d">%s</text>
</svg>
`, chartWidth, height, chartStyle, chartWidth-1, height-1, body.String(), margin, y+8, caption)
}

// drawPanel draws a workload from y down, and returns where it ends.
func drawPanel(out *strings.Builder, y int, w workload, m measurement) int {
	type bar struct {
		spread
		title, class string
	}
	var bars []bar
	var longest float64
	for _, c := range w.contenders {
		if len(m.Samples[c.name]) == 0 {
			continue
		}
		b := bar{spreadOf(m.Samples[c.name], sample.rate), c.title, "peer"}
		if c.program != peer {
			b.class = "ours"
		} else if c.store == noStore {
			b.title, b.class = c.title+" (no store)", "ceiling"
		}
		bars, longest = append(bars, b), max(longest, b.high)
	}
	slices.SortFunc(bars, func(a, b bar) int { return cmp.Compare(b.median, a.median) })
	x := func(rate float64) float64 { return barsFrom + barsWidth*rate/longest }

	fmt.Fprintf(out, `<text class="title" x="%d" y="%d">%s</text>`+"\n", margin, y+14, html.EscapeString(w.title))
	for _, b := range bars {
		y += rowHeight
		middle := y + rowHeight/2
		fmt.Fprintf(out, `<text class="%s" x="%d" y="%d" text-anchor="end">%s</text>`, b.class, barsFrom-10, middle+4, html.EscapeString(b.title))
		fmt.Fprintf(out, `<rect class="%s" x="%d" y="%d" width="%.1f" height="%d" rx="2"/>`, b.class, barsFrom, y+barGap, x(b.median)-barsFrom, rowHeight-2*barGap)
		fmt.Fprintf(out, `<path d="M%.1f %dH%.1f"/>`, x(b.low), middle, x(b.high))
		fmt.Fprintf(out, `<text class="%s" x="%.1f" y="%d">%s</text>`+"\n", b.class, x(b.high)+8, middle+4, rounded(b.median))
	}
	return y + rowHeight
}
