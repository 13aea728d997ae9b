package layout

import (
	"encoding/json"
	"image"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
)

var screen = image.Rect(0, 1, 120, 41)

func tiled(n int) *Layout {
	var l Layout
	for id := range PaneID(n) {
		l.Add(id+1, Place{})
	}
	return &l
}

// edit makes one random change, and returns the panes that should then exist.
func edit(r *rand.Rand, l *Layout, want []PaneID, fresh PaneID) []PaneID {
	w, some := l.Window(), PaneID(0)
	if w != nil {
		some = want[r.IntN(len(want))]
	}
	switch op := r.IntN(15); {
	case w == nil || op < 2:
		l.Add(fresh, Place{NewWindow: r.IntN(8) == 0, Focus: r.IntN(2) == 0})
		return append(want, fresh)
	case op < 4:
		l.Add(fresh, Place{Split: some, Axis: Axis(r.IntN(2)), Focus: r.IntN(2) == 0})
		return append(want, fresh)
	case op < 7:
		l.Remove(some)
		return slices.DeleteFunc(want, func(id PaneID) bool { return id == some })
	case op == 7:
		l.Break(some)
	case op == 8:
		w.Resize(screen, Direction(r.IntN(4)), r.IntN(200))
	case op == 9:
		w.Rotate(r.IntN(5) - 2)
	case op == 10:
		w.Swap(w.Focus, some)
	case op == 11:
		w.Arrange(Preset(r.IntN(int(presetCount))))
	case op == 12:
		l.Move(some, Place{With: want[r.IntN(len(want))], Focus: r.IntN(2) == 0})
	case op == 13:
		l.Move(some, Place{Split: w.Focus, Axis: Axis(r.IntN(2))})
	default:
		l.Focus(w.Neighbor(screen, Direction(r.IntN(4))))
	}
	return want
}

func checkTiling(t *testing.T, w *Window, area image.Rectangle) {
	t.Helper()
	roomy := area.Dx() >= w.Root.least(SideBySide) && area.Dy() >= w.Root.least(Stacked)
	tiles, covered := w.Tiles(area), 0
	for i, a := range tiles {
		if !a.In(area) || a.Dx() < 0 || a.Dy() < 0 || roomy && min(a.Dx(), a.Dy()) < MinSize {
			t.Fatalf("tile %v in %v", a, area)
		}
		for _, b := range tiles[:i] {
			if a.Overlaps(b.Rectangle) {
				t.Fatalf("%v overlaps %v", a, b)
			}
		}
		covered += a.Dx() * a.Dy()
	}
	if covered != area.Dx()*area.Dy() {
		t.Fatalf("%v do not cover %v", tiles, area)
	}
}

func TestAnyEditsKeepEveryPaneAndTileExactly(t *testing.T) {
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 0))
		var l Layout
		var want []PaneID
		for fresh := range PaneID(150) {
			want = edit(r, &l, want, fresh+1)
			if got := slices.Sorted(slices.Values(l.Panes())); !slices.Equal(got, want) {
				t.Fatalf("seed %d: panes %v, want %v", seed, got, want)
			}
			if len(want) > 0 && max(l.Current, l.Last) >= len(l.Windows) {
				t.Fatalf("seed %d: current %d, last %d of %d", seed, l.Current, l.Last, len(l.Windows))
			}
			for _, w := range l.Windows {
				if !w.Root.contains(w.Focus) || w.LastFocus != 0 && !w.Root.contains(w.LastFocus) {
					t.Fatalf("seed %d: focus is outside %+v", seed, w)
				}
				checkTiling(t, &w, image.Rect(2, 1, 2+r.IntN(250), 1+r.IntN(70)))
			}
		}
	}
}

func TestCloneAndJSONGiveAnIndependentEqualLayout(t *testing.T) {
	l := tiled(5)
	l.Add(6, Place{NewWindow: true})
	data, err := json.Marshal(l)
	if err != nil {
		t.Fatal(err)
	}
	clone := l.Clone()
	l.Window().Rotate(1)
	var decoded Layout
	if err := json.Unmarshal(data, &decoded); err != nil || !reflect.DeepEqual(decoded, clone) {
		t.Fatalf("decoded %+v (%v), want %+v", decoded, err, clone)
	}
}

func TestFullWindowsOverflowIntoOneNewWindow(t *testing.T) {
	l := tiled(WindowCapacity + 3)
	if len(l.Windows) != 2 || len(l.Windows[1].Panes()) != 3 || l.Focused() != 1 {
		t.Fatalf("got %+v", l)
	}
	for _, tile := range l.Window().Tiles(image.Rect(0, 0, 80, 22)) {
		if tile.Dx() != 20 || tile.Dy() < 5 {
			t.Errorf("uneven tile %v", tile)
		}
	}
}

func TestNeighbor(t *testing.T) {
	l := tiled(3) // 1 and 2 above 3
	for i, step := range []struct {
		d    Direction
		want PaneID
	}{{Right, 2}, {Down, 3}, {Left, 3}, {Up, 2}, {Right, 1}, {Up, 3}} {
		l.Focus(l.Window().Neighbor(screen, step.d))
		if l.Focused() != step.want {
			t.Fatalf("step %d focused %d, want %d", i, l.Focused(), step.want)
		}
	}
}

func TestResizeMovesOneBorderByWholeCells(t *testing.T) {
	l := tiled(3)
	w := l.Window()
	w.Arrange(EvenHorizontal)
	w.Resize(screen, Right, 5)
	l.Focus(3)
	w.Resize(screen, Left, 1)
	var widths []int
	for _, tile := range w.Tiles(screen) {
		widths = append(widths, tile.Dx())
	}
	if want := []int{45, 34, 41}; !slices.Equal(widths, want) {
		t.Fatalf("widths %v, want %v", widths, want)
	}
}

func TestClosingReturnsToWhereTheUserWas(t *testing.T) {
	l := tiled(3)
	l.Focus(2)
	l.Add(4, Place{Split: 1, Focus: true})
	l.Add(5, Place{NewWindow: true})
	l.Add(6, Place{NewWindow: true, Focus: true})
	l.Remove(6)
	l.Remove(4)
	if l.Focused() != 2 {
		t.Fatalf("focused %d, want 2", l.Focused())
	}
}
