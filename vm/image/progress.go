package image

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"cohort/vm"
	"cohort/vm/lazy"
	"cohort/vm/safetext"
)

// A stage is one part of the build, with its share of the progress bar.
type stage struct {
	sign     string // the start of the line that opens it
	text     string
	from, to float64
}

var stages = []stage{
	{"I: running apt-get update", "Reading Debian's package index", 0.01, 0.05},
	{"I: downloading packages", "Downloading the base system", 0.05, 0.09},
	{"I: extracting archives", "Unpacking the base system", 0.09, 0.12},
	{"I: installing essential packages", "Installing the base system", 0.12, 0.22},
	{"stage: download", "Downloading tools", 0.22, 0.34},
	{"stage: install", "Installing tools", 0.34, 0.78},
	{"stage: kernel", "Downloading the kernel", 0.78, 0.80},
	{"stage: modules", "Unpacking the kernel", 0.80, 0.86},
	{"stage: settings", "Setting up the system", 0.86, 0.90},
	{"I: creating tarball", "Writing the root disk", 0.90, 0.96},
}

// stageSeal follows the tools' work.
var stageSeal = stage{text: "Checking the image", from: 0.96, to: 1}

var (
	aptStatus    = lazy.Compile(`^(dl|pm)status:.*?:([0-9]+\.[0-9]+):(.*)`)
	packageCount = lazy.Compile(`^[0-9]+ upgraded, ([0-9]+) newly installed`)
)

const keptLines = 20

// buildLog is the writer that gets the tools' output. It turns that into
// progress which never goes back, and keeps the last lines for a failure.
type buildLog struct {
	report  vm.Progress
	partial []byte
	tail    []string
	over    bool // the build has failed

	stage    stage
	last     vm.Step
	packages int // how many apt last said that it would install
	events   int // downloads, or unpackings and set-ups, in this stage
}

func newBuildLog(report vm.Progress) *buildLog {
	l := &buildLog{report: report}
	l.enter(stage{text: "Building the image", from: 0.005})
	return l
}

func (l *buildLog) Write(p []byte) (int, error) {
	l.partial = append(l.partial, p...)
	for {
		end := bytes.IndexAny(l.partial, "\r\n")
		if end < 0 {
			return len(p), nil
		}
		l.line(strings.TrimSpace(safetext.Lines(string(l.partial[:end]))))
		l.partial = l.partial[end+1:]
	}
}

func (l *buildLog) line(line string) {
	if m := aptStatus().FindStringSubmatch(line); m != nil {
		percent, _ := strconv.ParseFloat(m[2], 64)
		l.advance(percent/100, m[3])
		return
	}
	// What follows is mmdebstrap tidying up, and would push the cause out of sight.
	l.over = l.over || strings.HasPrefix(line, "I: main() received signal")
	if line != "" && !l.over {
		l.tail = append(l.tail[max(0, len(l.tail)+1-keptLines):], line)
	}
	if i := slices.IndexFunc(stages, func(s stage) bool { return strings.HasPrefix(line, s.sign) }); i >= 0 {
		l.enter(stages[i])
		return
	}
	// mmdebstrap keeps apt's status to itself, so in its stages packages are counted.
	if !strings.HasPrefix(l.stage.sign, "I: ") {
		return
	}
	if m := packageCount().FindStringSubmatch(line); m != nil {
		l.packages, _ = strconv.Atoi(m[1])
	}
	switch {
	case l.packages == 0:
	case strings.HasPrefix(line, "Get:"):
		l.events++
		l.advance(float64(l.events)/float64(l.packages), "")
	case strings.HasPrefix(line, "Unpacking "), strings.HasPrefix(line, "Setting up "):
		l.events++
		l.advance(float64(l.events)/float64(2*l.packages), "")
	}
}

func (l *buildLog) enter(s stage) {
	l.stage, l.events = s, 0
	l.advance(0, "")
}

// advance reports that a part of the current stage, from 0 to 1, is done.
func (l *buildLog) advance(part float64, detail string) {
	step := vm.Step{
		Text:     l.stage.text,
		Fraction: max(l.last.Fraction, l.stage.from+min(part, 1)*(l.stage.to-l.stage.from)),
	}
	if detail != "" {
		step.Text += ": " + detail
	}
	if step != l.last {
		l.last = step
		l.report(step)
	}
}
