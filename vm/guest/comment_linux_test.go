package guest

import (
	"maps"
	"strings"
	"testing"

	"cohort/vm/link"
)

func TestAComplaintIsFoundAtAnyPlace(t *testing.T) {
	for _, c := range complaints {
		for at := range 3 * stride {
			before := strings.Repeat(".", at)
			for text, want := range map[string]map[int]link.Limit{
				before + c.words:                        {at: c.limit},
				before + c.words + before:               {at: c.limit},
				before + c.words + c.words:              {at: c.limit, at + len(c.words): c.limit},
				before + c.words[:len(c.words)-1]:       {},
				before + c.words[:len(c.words)-1] + ".": {},
				c.words[1:] + before:                    {},
			} {
				if got := maps.Collect(findComplaints([]byte(text))); !maps.Equal(got, want) {
					t.Errorf("in %q it finds %v, want %v", text, got, want)
				}
			}
		}
	}
}
