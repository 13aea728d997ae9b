package replay

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aymanbagabas/go-udiff"

	"cohort/session/trial/report"
	"cohort/vm/egress"
	"cohort/vm/link/files"
)

// These bound what a guest can make the host compare, and a person read.
const (
	maxListed    = 100 // files, or requests
	maxDiffBytes = 256 << 10
	maxDiffLines = 60
)

// anonymous gives the fork the original's name, which prompts and refusals have in them.
func (r *replay) anonymous(text string) string {
	return strings.ReplaceAll(text, r.fork.Name, r.Sandbox)
}

func (r *replay) differs(result report.Result) {
	if result.Status = report.Warn; r.Strict {
		result.Status = report.Fail
	}
	r.results = append(r.results, result)
}

func (r *replay) same(result report.Result) {
	result.Status = report.Pass
	r.results = append(r.results, result)
}

func (r *replay) compareText(result report.Result, original, again string) {
	if original, again = r.anonymous(original), r.anonymous(again); original == again {
		r.same(result)
		return
	}
	result.Detail = diff(original, again)
	r.differs(result)
}

func diff(original, again string) string {
	return shorten(udiff.Unified("original", "replay", original, again))
}

func shorten(text string) string {
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	if len(lines) > maxDiffLines {
		lines = append(lines[:maxDiffLines], fmt.Sprintf("[%d more lines]", len(lines)-maxDiffLines))
	}
	for i, line := range lines {
		lines[i] = fmt.Sprintf("%.300s", strings.ReplaceAll(line, "\t", "    "))
	}
	return strings.Join(lines, "\n")
}

// list reports the names that differ, or else that all of a total are alike.
func (r *replay) list(group string, names []string, total int, describe func(name string) (title, detail string)) {
	slices.Sort(names)
	for _, name := range names[:min(len(names), maxListed)] {
		title, detail := describe(name)
		r.differs(report.Result{Group: group, Name: name, Title: title, Detail: detail})
	}
	if len(names) > maxListed {
		r.differs(report.Result{Group: group, Name: "more", Title: fmt.Sprintf("%d more differ", len(names)-maxListed)})
	} else if len(names) == 0 {
		r.same(report.Result{Group: group, Name: "all", Title: fmt.Sprintf("the same in both runs (%d)", total)})
	}
}

func (r *replay) compareFiles(ctx context.Context) error {
	original, originalErr := r.m.Workspaces.Files(ctx, r.Sandbox)
	again, err := r.m.Workspaces.Files(ctx, r.fork.Name)
	if err := cmp.Or(originalErr, err); err != nil {
		return err
	}
	changed := map[string]bool{}
	for _, side := range []*files.Remote{original, again} {
		for name, version := range side.Files.Under(".") {
			if original.Files.Get(name) != again.Files.Get(name) || version.Kind == files.Unknown {
				changed[name] = true
			}
		}
	}
	r.list("files", slices.Collect(maps.Keys(changed)), original.Files.Len(), func(name string) (title, detail string) {
		was, wasText := textOf(ctx, original, name)
		is, isText := textOf(ctx, again, name)
		if wasText && isText && was != is {
			detail = diff(was, is)
		}
		switch one, other := original.Files.Get(name), again.Files.Get(name); {
		case one.Kind == files.Unknown || other.Kind == files.Unknown:
			return "cannot be read, or is still being written", ""
		case one.Kind == files.Absent:
			return "is only in the replay", detail
		case other.Kind == files.Absent:
			return "is only in the original", detail
		case one.Hash == other.Hash:
			return "differs in its mode", ""
		}
		return "differs", detail
	})
	return nil
}

// textOf returns a file's content, if that is text that is fit to show.
func textOf(ctx context.Context, from *files.Remote, name string) (string, bool) {
	version := from.Files.Get(name)
	if !version.Exists() || version.Size > maxDiffBytes {
		return "", version.Kind == files.Absent
	}
	var text strings.Builder
	err := from.Read(ctx, []files.Entry{{Name: name, Version: version}}, false, func(e files.Entry, content io.Reader) error {
		return files.Copy(&text, content, e.Version)
	})
	return text.String(), err == nil && !strings.Contains(text.String(), "\x00")
}

func (r *replay) compareEgress(ctx context.Context, started time.Time) error {
	original, err := r.requests(ctx, r.Sandbox, r.tape.Covers)
	if err != nil {
		return err
	}
	again, err := r.requests(ctx, r.fork.Name, started.Before)
	if err != nil {
		return err
	}
	all := maps.Clone(original)
	maps.Copy(all, again)
	changed := slices.DeleteFunc(slices.Collect(maps.Keys(all)), func(request string) bool { return original[request] == again[request] })
	r.list("egress", changed, len(all), func(request string) (title, detail string) {
		return fmt.Sprintf("%d in the original, %d in the replay", original[request], again[request]), ""
	})
	return nil
}

// requests counts a sandbox's decisions, at the instants that matter, by what they were about.
func (r *replay) requests(ctx context.Context, sandbox string, matters func(time.Time) bool) (map[string]int64, error) {
	counts := map[string]int64{}
	return counts, r.m.Access.ReadLog(ctx, sandbox, false, func(d egress.Decision) error {
		if matters(d.Time) {
			counts[strings.Join(strings.Fields(fmt.Sprintf("%s %s %s:%d%s", d.Verdict, d.Method, d.Host, d.Port, d.Path)), " ")] += d.Count
		}
		return nil
	})
}
