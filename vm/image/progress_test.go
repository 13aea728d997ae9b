package image

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"cohort/vm"
)

func TestProgressFollowsTheToolsAndNeverGoesBack(t *testing.T) {
	const output = `I: downloading packages with apt...
0 upgraded, 2 newly installed, 0 to remove and 0 not upgraded.
Get:1 http://mirror.test/debian trixie/main amd64 bash
I: installing essential packages...
Unpacking bash (5.2) ...
stage: install
pmstatus:libc6:amd64:50.0000:Unpacking libc6 (amd64)
Setting up libc6 ...
pmstatus:vim:10.0000:Installing` + "\x1b" + `vim
`
	var got []string
	log := newBuildLog(func(step vm.Step) { got = append(got, fmt.Sprintf("%.3f %s", step.Fraction, step.Text)) })
	_, err := io.Copy(log, iotest.OneByteReader(strings.NewReader(output)))
	must(t, err)
	want := []string{
		"0.005 Building the image",
		"0.050 Downloading the base system",
		"0.070 Downloading the base system",
		"0.120 Installing the base system",
		"0.145 Installing the base system",
		"0.340 Installing tools",
		"0.560 Installing tools: Unpacking libc6 (amd64)",
		"0.560 Installing tools: Installing�vim",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got:\n%s", strings.Join(got, "\n"))
	}
}

func TestOnlyTheLastLinesAreKept(t *testing.T) {
	log := newBuildLog(quiet)
	for i := range 100 {
		fmt.Fprintf(log, "line %d\r\ndlstatus:1:5.0:noise\n", i)
	}
	if lines := log.tail; len(lines) != keptLines || lines[keptLines-1] != "line 99" {
		t.Errorf("got %q", lines)
	}
}
