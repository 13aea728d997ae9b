package panel

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"cohort/vm/egress"
)

// pathsInDetail is how many of a row's paths its detail lists.
const pathsInDetail = 5

// isDownload reports whether a decision only let something be read. The log may have kept neither its method nor its path.
func isDownload(d egress.Decision) bool {
	return d.Verdict == egress.Allow && d.Reason == egress.ReasonRule && !d.Leak && d.Facts == (egress.Facts{}) &&
		(d.Method == http.MethodGet || d.Method == http.MethodHead || d.Method+d.Path == "")
}

// identity is what all the decisions of one row have in common.
func identity(d egress.Decision) egress.Decision {
	if d.Time, d.Count = (time.Time{}), 0; isDownload(d) {
		d.Method, d.Path, d.Rule, d.Detail = "", "", "", ""
	}
	return d
}

// foldDownloads gives a sandbox's downloads from one host a single row, where the latest of them
// was, so that an install pushes no denial out of sight. paths has those of each row, by its identity, newest first.
func foldDownloads(decisions []egress.Decision) (rows []egress.Decision, paths map[egress.Decision][]string) {
	paths, places := map[egress.Decision][]string{}, map[egress.Decision]int{}
	for _, d := range slices.Backward(decisions) {
		id := identity(d)
		if d.Path != "" {
			paths[id] = append(paths[id], d.Path)
		}
		at, known := places[id]
		if !known {
			places[id], rows = len(rows), append(rows, d)
			continue
		}
		row := &rows[at]
		if row.Count += d.Count; row.Method != d.Method {
			row.Method = ""
		}
		if row.Path != d.Path {
			row.Path = commonFolder(row.Path, d.Path) + "…"
		}
	}
	slices.Reverse(rows)
	return rows, paths
}

// commonFolder returns the longest start of both paths that ends in a slash.
func commonFolder(a, b string) string {
	for a != "" && (!strings.HasSuffix(a, "/") || !strings.HasPrefix(b, a)) {
		a = a[:len(a)-1]
	}
	return "/" + strings.TrimPrefix(a, "/")
}

// keepingDenials picks the latest rows that fit a height. The latest denials get up to half of it, however many rows have come since.
func keepingDenials(entries []entry, height int) (kept []entry) {
	denied := func(e entry) bool { return e.decision.Verdict == egress.Deny }
	reserved := 0
	for _, e := range entries {
		if denied(e) && reserved < (height+1)/2 {
			reserved++
		}
	}
	for _, e := range slices.Backward(entries) {
		if denied(e) && reserved > 0 {
			reserved--
		}
		if len(kept)+reserved < height {
			kept = append(kept, e)
		}
	}
	slices.Reverse(kept)
	return kept
}
