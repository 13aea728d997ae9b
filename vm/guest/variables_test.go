package guest

import "testing"

func TestFillIn(t *testing.T) {
	own := map[string]string{"A": "${containerEnv:B}", "EMPTY": ""}
	for value, want := range map[string]string{
		"$A ${A} ${containerEnv:A":                          "$A ${A} ${containerEnv:A",
		"<${containerEnv:A}>${containerEnv:B}":              "<${containerEnv:B}>",
		"${containerEnv:B:/a:/b} ${containerEnv:EMPTY:set}": "/a:/b ",
	} {
		if got := fillIn(value, own); got != want {
			t.Errorf("%q became %q, want %q", value, got, want)
		}
	}
}
