// Package term is a pane's screen: it parses what a program prints, keeps the
// grid and the history, and encodes input as that program asked to have it.
//
// A Screen does no I/O and starts no goroutine. It is not safe for concurrent
// use, not even for reading: its owner locks around every call. The program is
// hostile, so everything that it can make a Screen remember has a limit, and
// no reply repeats text that it chose.
package term

import "time"

// Limits on a screen's size. Sizes beyond them are clamped.
const (
	minCols = 2 // a wide character must fit
	maxSide = 2000
)

// Screen is the state of one terminal.
type Screen struct {
	state
	parser parser

	primary, alternate grid
	grid               *grid // the one in use
	history            history
	tables             tables
	scratch            scratch

	// pen is the cursor's style and link as a blank cell, valid while penOK.
	// Programs often set several styles between two characters.
	pen   cell
	penOK bool

	// held is the last whole frame while the program draws the next one.
	held       grid
	heldCursor Cursor
	heldUntil  time.Time

	version uint64
	clock   uint64 // the source of row stamps
	recolor uint64 // counts changes that alter the look of every row

	statusChanges uint64

	replies []byte
	events  []Event
}

// state is all of a Screen but its cells and its parser. Its JSON form is part
// of the stored format.
type state struct {
	Cols   int     `json:"cols"`
	Rows   int     `json:"rows"`
	Cur    cursor  `json:"cursor"`
	Link   Text    `json:"link"` // the open hyperlink
	Last   rune    `json:"last"` // what REP repeats
	Modes  modeSet `json:"modes"`
	Shape  int     `json:"shape"`
	Tabs   []bool  `json:"tabs"`
	Margin margin  `json:"margin"`

	// Alt is 1 on the alternate screen, else 0. It indexes Saved and Kitty.
	Alt    int       `json:"alt"`
	Saved  [2]cursor `json:"saved"`
	Kitty  [2][]int  `json:"kitty"`  // stacks of kitty keyboard flags
	Parked cursor    `json:"parked"` // where the primary screen was left

	OtherKeys int `json:"other_keys"` // the level of modifyOtherKeys

	Name     string   `json:"title"`
	Names    []string `json:"titles"`
	Activity string   `json:"status"`

	Palette map[int]Color `json:"palette"` // the colours that the program redefined
	Outer
	Unreported modeSet `json:"unreported,omitempty"` // the modes for which TakeReports has news
}

// cursor is what DECSC saves.
type cursor struct {
	X int `json:"x"`
	Y int `json:"y"`
	// Full means that a character was just printed in the last column, so the
	// next one wraps first.
	Full     bool    `json:"full"`
	Style    Style   `json:"style"`
	Origin   bool    `json:"origin"`
	Charsets [4]byte `json:"charsets"` // G0 to G3; 0 is ASCII
	Shift    uint8   `json:"shift"`    // which of them is in use
}

// margin is the scroll region. Bottom and Right are just outside it.
type margin struct {
	Top    int `json:"top"`
	Bottom int `json:"bottom"`
	Left   int `json:"left"`
	Right  int `json:"right"`
}

// New returns a blank screen that keeps historyLines lines above its top.
func New(cols, rows, historyLines int) *Screen {
	s := &Screen{version: 1}
	s.Cols, s.Rows = clampSize(cols, rows)
	s.SetOuter(Outer{})
	s.history.limit = max(historyLines, 0)
	s.primary = s.newGrid()
	s.grid = &s.primary
	s.resetModes()
	return s
}

func clampSize(cols, rows int) (int, int) {
	return clamp(cols, minCols, maxSide), clamp(rows, 1, maxSide)
}

func clamp(v, low, high int) int { return max(low, min(v, high)) }

// Size returns the number of columns and rows.
func (s *Screen) Size() (cols, rows int) { return s.Cols, s.Rows }

// Version differs from every earlier value once anything may have changed.
func (s *Screen) Version() uint64 { return s.version }

// Title returns the title that the program set, without control characters.
func (s *Screen) Title() string { return s.Name }

// Status returns the state that the program reported with OSC 7501: idle,
// working, blocked, done or error. It is empty if unknown.
func (s *Screen) Status() string { return s.Activity }

// SetStatus stands in for a program that shows its status in some other way.
func (s *Screen) SetStatus(status string) {
	if status != s.Activity {
		s.Activity = status
		s.statusChanges++
	}
}

// StatusChanges counts them, so that one shows even if the same write takes it back.
func (s *Screen) StatusChanges() uint64 { return s.statusChanges }

// Restart readies the screen for a new program after the old one has gone
// without cleaning up. The primary screen and the history stay, and the cursor
// moves to a fresh line below all text.
func (s *Screen) Restart() {
	s.version++
	s.parser = parser{}
	s.replies = nil
	if s.Alt == 1 {
		s.useGrid(0)
		s.Cur = s.Parked
	}
	y, used := s.Cur.Y, s.usedRows()
	s.resetModes()
	s.Cur.Y = max(y, used-1)
	if s.Cur.Y < used {
		s.grid.row(s.Cur.Y).wrapped = false
		s.index()
	}
}

// resetModes forgets all that a program has set, but not what it has printed.
// The primary screen must be in use.
func (s *Screen) resetModes() {
	s.state = state{Cols: s.Cols, Rows: s.Rows, Outer: s.Outer, Modes: defaultModes}
	s.resetMargins()
	s.fitTabs()
	s.penOK = false
	s.recolor++
}

func (s *Screen) resetMargins() { s.Margin = margin{Bottom: s.Rows, Right: s.Cols} }

// fitTabs gives columns that are new a tab stop at every eighth.
func (s *Screen) fitTabs() {
	for x := len(s.Tabs); x < s.Cols; x++ {
		s.Tabs = append(s.Tabs, x%8 == 0)
	}
	s.Tabs = s.Tabs[:s.Cols]
}

// fullReset is RIS.
func (s *Screen) fullReset() {
	s.useGrid(0)
	s.resetModes()
	s.eraseDisplay(2)
}

// softReset is DECSTR.
func (s *Screen) softReset() {
	s.Modes = s.Modes&^(modeInsert|modeCursorKeys|modeKeypad|modeSideMargins|modeReverseWrap) | modeWrap | modeCursorVisible
	s.Cur = cursor{X: s.Cur.X, Y: s.Cur.Y, Full: s.Cur.Full}
	s.Saved[s.Alt] = cursor{}
	s.Link, s.penOK = Text{}, false
	s.resetMargins()
}
