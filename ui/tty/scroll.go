package tty

import (
	"image"
	"slices"

	"cohort/session/term"
)

const (
	minScrollRows = 3
	// scrollCost is about the bytes that a scroll takes, and so the number of
	// cells that it must save.
	scrollCost = 32
)

// scroll lets the terminal move rows that have moved within area, if that is
// cheaper than painting them. Without side margins whole rows move, and what
// stands beside area must be painted back. It returns what it disturbed.
func (p *painter) scroll(want grid, area image.Rectangle, sideMargins bool) image.Rectangle {
	region, shift := p.findShift(want, area)
	if shift == 0 {
		return image.Rectangle{}
	}
	if !sideMargins || region.Dx() < 2 || p.splitsWide(region) {
		region.Min.X, region.Max.X = 0, want.cols
	}
	if p.mismatches(want, region, shift)+scrollCost >= p.mismatches(want, region, 0) {
		return image.Rectangle{}
	}
	p.writeScroll(region, shift)
	for i := range region.Dy() {
		y := region.Min.Y + i
		if shift < 0 {
			y = region.Max.Y - 1 - i
		}
		if row := p.have.span(y, region); y+shift >= region.Min.Y && y+shift < region.Max.Y {
			copy(row, p.have.span(y+shift, region))
		} else {
			fill(row, term.Blank)
		}
	}
	return region
}

// span returns the part of row y within the columns of area.
func (g grid) span(y int, area image.Rectangle) []term.Cell { return g.row(y)[area.Min.X:area.Max.X] }

// findShift returns by how many rows most of area has moved up, and which part.
func (p *painter) findShift(want grid, area image.Rectangle) (region image.Rectangle, shift int) {
	rows := area.Dy()
	p.hashes = slices.Grow(p.hashes[:0], 4*rows)[:4*rows]
	before, after, votes := p.hashes[:rows], p.hashes[rows:2*rows], p.hashes[2*rows:]
	clear(votes)
	for y := range rows {
		before[y], after[y] = hashText(p.have.span(area.Min.Y+y, area)), hashText(want.span(area.Min.Y+y, area))
	}
	for y, hash := range after {
		for from := range before {
			if hash != 0 && hash != before[y] && hash == before[from] {
				votes[rows+from-y]++
			}
		}
	}
	if rows == 0 || slices.Max(votes) == 0 {
		return region, 0
	}
	shift = slices.Index(votes, slices.Max(votes)) - rows
	for y := max(-shift, 0); y < min(rows-shift, rows); y++ {
		if after[y] != before[y] && after[y] == before[y+shift] {
			moved := image.Rect(area.Min.X, min(y, y+shift), area.Max.X, max(y, y+shift)+1)
			region = region.Union(moved.Add(image.Pt(0, area.Min.Y)))
		}
	}
	return region, shift
}

// hashText hashes the characters of a row. It is 0 for spaces.
func hashText(row []term.Cell) (hash uint64) {
	for i := range row {
		hash = hash*31 + uint64(row[i].Rune^' ')
	}
	return hash
}

func (p *painter) splitsWide(region image.Rectangle) bool {
	for y := region.Min.Y; y < region.Max.Y; y++ {
		if row := p.have.row(y); row[region.Min.X].Width == 0 || row[region.Max.X-1].Width == 2 {
			return true
		}
	}
	return false
}

// mismatches guesses the bytes left to paint in region after a scroll by shift.
func (p *painter) mismatches(want grid, region image.Rectangle, shift int) (cost int) {
	const moveCost = 4
	for y := region.Min.Y; y < region.Max.Y; y++ {
		var have []term.Cell
		if y+shift >= region.Min.Y && y+shift < region.Max.Y {
			have = p.have.span(y+shift, region)
		}
		row, last := want.span(y, region), -moveCost
		for x := range row {
			old := &term.Blank
			if have != nil {
				old = &have[x]
			}
			if row[x].Rune != old.Rune || row[x].Style.Bg != old.Style.Bg {
				cost, last = cost+min(x-last, moveCost), x
			}
		}
	}
	return cost
}

// writeScroll deletes or inserts lines, which more terminals have than SU and SD.
func (p *painter) writeScroll(region image.Rectangle, shift int) {
	narrow := region.Dx() < p.have.cols
	p.useStyleOf(&term.Blank)
	p.csi2(region.Min.Y+1, region.Max.Y, 'r')
	if narrow {
		p.write("\x1b[?69h")
		p.csi2(region.Min.X+1, region.Max.X, 's')
	}
	p.x, p.y = unknown, unknown
	p.moveTo(region.Min.X, region.Min.Y)
	if shift > 0 {
		p.csi(shift, 'M')
	} else {
		p.csi(-shift, 'L')
	}
	if narrow {
		p.write("\x1b[s\x1b[?69l")
	}
	p.write("\x1b[r")
	p.x, p.y = unknown, unknown
}
