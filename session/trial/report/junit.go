package report

import (
	"encoding/xml"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

type junitCounts struct {
	Name     string  `xml:"name,attr"`
	Tests    int     `xml:"tests,attr"`
	Failures int     `xml:"failures,attr"`
	Errors   int     `xml:"errors,attr"`
	Skipped  int     `xml:"skipped,attr"`
	Time     seconds `xml:"time,attr"`
}

type junitRun struct {
	XMLName xml.Name `xml:"testsuites"`
	junitCounts
	Suites []*junitSuite `xml:"testsuite"`
}

type junitSuite struct {
	junitCounts
	Timestamp  string          `xml:"timestamp,attr"`
	Properties []junitProperty `xml:"properties>property"`
	Cases      []junitCase     `xml:"testcase"`
}

type junitProperty struct {
	Name  string `xml:"name,attr"`
	Value string `xml:"value,attr"`
}

type junitCase struct {
	Name    string     `xml:"name,attr"`
	Class   string     `xml:"classname,attr"`
	Time    seconds    `xml:"time,attr"`
	Failure *junitNote `xml:"failure"`
	Error   *junitNote `xml:"error"`
	Skipped *junitNote `xml:"skipped"`
	Output  string     `xml:"system-out,omitempty"`
}

type junitNote struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

type seconds time.Duration

func (s seconds) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%.3f", time.Duration(s).Seconds()), nil
}

// JUnit returns the report as JUnit XML, with a suite for each group. What
// neither passed nor failed is skipped there, so that CI never shows it green.
func (r Report) JUnit() ([]byte, error) {
	run := junitRun{junitCounts: junitCounts{Name: r.Title}}
	suites := map[string]*junitSuite{}
	for _, result := range r.Results {
		suite := suites[result.Group]
		if suite == nil {
			suite = &junitSuite{junitCounts: junitCounts{Name: result.Group}, Timestamp: r.Started.UTC().Format("2006-01-02T15:04:05")}
			for _, name := range slices.Sorted(maps.Keys(r.Facts)) {
				suite.Properties = append(suite.Properties, junitProperty{name, r.Facts[name]})
			}
			suites[result.Group], run.Suites = suite, append(run.Suites, suite)
		}
		c := result.junit()
		suite.Cases = append(suite.Cases, c)
		suite.add(c)
		run.add(c)
	}
	run.Time = seconds(r.Elapsed)
	data, err := xml.MarshalIndent(run, "", "  ")
	return slices.Concat([]byte(xml.Header), data, []byte("\n")), err
}

func (r Result) junit() junitCase {
	c := junitCase{Name: r.Name, Class: r.Group, Time: seconds(r.Elapsed)}
	cause, _, _ := strings.Cut(r.Detail, "\n")
	note := &junitNote{Message: strings.TrimSuffix(string(r.Status)+": "+cause, ": "), Text: strings.TrimSpace(r.Title + "\n" + r.Detail)}
	switch r.Status {
	case Pass:
		c.Output = note.Text
	case Fail:
		c.Failure = note
	case Unchecked:
		c.Error = note
	default:
		c.Skipped = note
	}
	return c
}

func (n *junitCounts) add(c junitCase) {
	n.Tests++
	n.Time += c.Time
	switch {
	case c.Failure != nil:
		n.Failures++
	case c.Error != nil:
		n.Errors++
	case c.Skipped != nil:
		n.Skipped++
	}
}
