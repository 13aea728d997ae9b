package egress

import (
	"cmp"
	"slices"
	"time"
)

// A folder keeps less of each decision as it fills, and never less of the count.
const (
	foldRepeatsAt = 32  // from here, equal decisions share a record
	foldPathsAt   = 96  // then those for one host
	foldHostsAt   = 128 // then all with one verdict
)

// A folder holds any number of one sandbox's decisions in bounded space.
type folder struct {
	records []Decision
	index   map[Decision]int // by identity
}

// identity is what the repeats of a decision have in common.
func (d Decision) identity() Decision {
	d.Time, d.Count = time.Time{}, 0
	return d
}

func (f *folder) add(d Decision) {
	if len(f.records) >= foldRepeatsAt && f.merge(d) {
		return
	}
	if len(f.records) >= foldPathsAt {
		if d.Method, d.Path, d.Facts = "", "", (Facts{}); f.merge(d) {
			return
		}
	}
	if len(f.records) >= foldHostsAt {
		d = Decision{Time: d.Time, Sandbox: d.Sandbox, Verdict: d.Verdict, Reason: ReasonFolded, Count: d.Count, Leak: d.Leak}
		if f.merge(d) {
			return
		}
	}
	if f.index == nil {
		f.index = map[Decision]int{}
	}
	f.index[d.identity()] = len(f.records)
	f.records = append(f.records, d)
}

func (f *folder) merge(d Decision) bool {
	i, ok := f.index[d.identity()]
	if ok {
		f.records[i].Count += d.Count
		if d.Time.After(f.records[i].Time) {
			f.records[i].Time = d.Time
		}
	}
	return ok
}

func (f *folder) addAll(decisions []Decision) {
	for _, d := range decisions {
		f.add(d)
	}
}

// take empties the folder, and returns its records oldest first.
func (f *folder) take() []Decision {
	records := f.records
	*f = folder{}
	sortByTime(records)
	return records
}

func sortByTime(decisions []Decision) {
	// Moving the large rows about would take most of the time.
	unsorted, order := slices.Clone(decisions), make([]int, len(decisions))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(unsorted[a].Time.Compare(unsorted[b].Time), a-b) })
	for to, from := range order {
		decisions[to] = unsorted[from]
	}
}

// maxRecent bounds one sandbox's rows in the panel, and maxShown roughly those of all.
const maxRecent, maxShown = 200, 2000

// appendLatest appends a sandbox's last rows, and its latest denial and leak however old they are.
func appendLatest(to, rows []Decision, count int) []Decision {
	first, from := max(len(rows)-count, 0), len(to)
	var hasDenial, hasLeak bool
	for i := len(rows) - 1; i >= 0; i-- {
		d := &rows[i]
		denial := d.Verdict == Deny && d.Reason != ReasonBudget // A budget's raises no alert.
		if i >= first || denial && !hasDenial || d.Leak && !hasLeak {
			to, hasDenial, hasLeak = append(to, *d), hasDenial || denial, hasLeak || d.Leak
		}
	}
	slices.Reverse(to[from:])
	return to
}

// foldRecent adds decisions to the panel's rows, where a repeat joins its row
// and brings it to the end.
func foldRecent(rows, decisions []Decision) []Decision {
	for _, d := range decisions {
		identity := d.identity()
		if i := slices.IndexFunc(rows, func(row Decision) bool { return row.Path == d.Path && row.identity() == identity }); i >= 0 {
			d.Count += rows[i].Count
			rows = slices.Delete(rows, i, i+1)
		}
		rows = append(rows, d)
		if len(rows) > maxRecent {
			rows = dropOne(rows)
		}
	}
	return rows
}

// dropOne makes room in the older half of the rows. What was allowed goes before a denial, and hands
// its count to the next row of its kind, which then stands for many paths. An attempted leak goes last, so that no flood scrolls it away.
func dropOne(rows []Decision) []Decision {
	older := rows[:maxRecent/2]
	kind := func(d Decision) Decision {
		d.Path = ""
		return d.identity()
	}
	at := slices.IndexFunc(older, func(row Decision) bool { return row.Verdict == Allow })
	if at < 0 {
		at = max(0, slices.IndexFunc(older, func(row Decision) bool { return !row.Leak }))
		return slices.Delete(rows, at, at+1)
	}
	gone := rows[at]
	rows = slices.Delete(rows, at, at+1)
	if heir := slices.IndexFunc(rows, func(row Decision) bool { return row.Host == gone.Host && kind(row) == kind(gone) }); heir >= 0 {
		rows[heir].Path, rows[heir].Count = "", rows[heir].Count+gone.Count
	}
	return rows
}
