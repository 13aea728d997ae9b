package report

import (
	"encoding/xml"
	"testing"
)

func TestOnlyAPassIsGreenInJUnit(t *testing.T) {
	var run Report
	for _, status := range []Status{Pass, Exposed, Warn, Skip} {
		run.Results = append(run.Results, Result{Group: "a", Name: string(status), Status: status})
	}
	if run.Failed() {
		t.Errorf("%s counts as a failure", run.Summary())
	}
	run.Results = append(run.Results, Result{Group: "b", Status: Unchecked})
	if !run.Failed() {
		t.Errorf("%s counts as a success", run.Summary())
	}
	run.Results = append(run.Results, Result{Group: "b", Status: Fail, Detail: "a guest's \x1b]]></failure>\xff"})
	data, err := run.JUnit()
	if err != nil {
		t.Fatal(err)
	}
	var got struct {
		Tests    int        `xml:"tests,attr"`
		Failures int        `xml:"failures,attr"`
		Errors   int        `xml:"errors,attr"`
		Skipped  int        `xml:"skipped,attr"`
		Suites   []struct{} `xml:"testsuite"`
	}
	if err := xml.Unmarshal(data, &got); err != nil {
		t.Fatalf("%v:\n%s", err, data)
	}
	if got.Tests != 6 || got.Failures != 1 || got.Errors != 1 || got.Skipped != 3 || len(got.Suites) != 2 {
		t.Errorf("the counts are %+v:\n%s", got, data)
	}
}
