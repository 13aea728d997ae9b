package settings

import (
	"strings"
	"testing"
)

func parse(t *testing.T, name, text string) *Table {
	t.Helper()
	table, err := Parse(name, []byte(text))
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return table
}

func TestMerge(t *testing.T) {
	for what, c := range map[string][4]string{ // base, current, next, and the result
		"each side's keys stay":        {`{"a":1}`, `{"a":1,"own":2}`, `{"a":3,"new":4}`, `{"a":3,"own":2,"new":4}`},
		"an edit stays until the next": {`{"a":1,"b":1}`, `{"a":2,"b":2}`, `{"a":1,"b":3}`, `{"a":2,"b":3}`},
		"a removal stays too":          {`{"a":1}`, `{}`, `{"a":1,"b":2}`, `{"b":2}`},
		"a removed key goes":           {`{"a":{"x":1},"b":1,"c":1}`, `{"a":{"x":1,"own":2},"b":1,"c":2}`, `{}`, `{"a":{"own":2},"c":2}`},
		"lists are sets":               {`{"l":[1,2]}`, `{"l":[1,2,"own"]}`, `{"l":[2,{"n":3}]}`, `{"l":[2,"own",{"n":3}]}`},
		"rules keep their order":       {`{"p":{"z":1,"*":2}}`, `{"p":{"z":1,"*":2},"own":1}`, `{"p":{"*":2,"z":1}}`, `{"p":{"*":2,"z":1},"own":1}`},
		"values stay as written":       {`{}`, `{"n":12345678901234567890,"s":"<é>","z":null}`, `{"f":1.0}`, `{"n":12345678901234567890,"s":"<é>","z":null,"f":1.0}`},
	} {
		if got := compactJSON(Merge(parse(t, ".json", c[0]), parse(t, ".json", c[1]), parse(t, ".json", c[2]))); got != c[3] {
			t.Errorf("%s: got %s, want %s", what, got, c[3])
		}
	}
}

func TestOverlay(t *testing.T) {
	got := Overlay(parse(t, ".json", `{"a":{"x":1,"y":1},"l":[1],"word":"ask"}`), parse(t, ".json", `{"a":{"y":2},"l":[2,1],"word":{"x":1}}`))
	if want := `{"a":{"x":1,"y":2},"l":[1,2],"word":"ask"}`; compactJSON(got) != want {
		t.Errorf("got %s, want %s", compactJSON(got), want)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for name, texts := range map[string][]string{
		"a.json": {"\ufeff{\r\n\"a\": \"b\"\r\n}\r\n", "/* one */ {\"a\": \"b\",} // two", "\xff\xfe{\x00\"\x00a\x00\"\x00:\x00\"\x00b\x00\"\x00}\x00"},
		"a.toml": {"\ufeff# one\r\na = '''\r\nb'''\r\n"},
	} {
		for _, text := range texts {
			if got := compactJSON(parse(t, name, text)); got != `{"a":"b"}` {
				t.Errorf("%q is read as %s", text, got)
			}
		}
	}
}

func TestTOMLKeepsItsTypes(t *testing.T) {
	table := parse(t, ".toml", "day = 2020-01-02\nf = 1.0\ni = 1\nempty = []\n[projects.'/a.b']\n[[rule]]\nx = 'y'\n")
	text, err := Format(".toml", table)
	if err != nil || !Equal(parse(t, ".toml", string(text)), table) {
		t.Errorf("%v:\n%s", err, text)
	}
}

func TestWhatIsRefused(t *testing.T) {
	for _, c := range [][3]string{
		{".json", "{\n\"a\": secret}", "line 2 is not valid JSON"},
		{".toml", "a = 1\nb = secret", "line 2 is not valid TOML"},
		{".json", "[]", "not a JSON object"},
		{".json", "{\"a\": \"\xe9\"}", "not UTF-8"},
		{".json", strings.Repeat("[", 8<<20), "too deeply"},
		{".json", strings.Repeat(`{"a":`, 100) + "1" + strings.Repeat("}", 100), "too deeply"},
		{".toml", "a = " + strings.Repeat("[", 8<<20), "too deeply"},
		{".toml", strings.Repeat("a.", 100) + "a = 1", "too deeply"},
	} {
		if _, err := Parse(c[0], []byte(c[1])); err == nil || !strings.Contains(err.Error(), c[2]) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.30q: got %v, want %s", c[1], err, c[2])
		}
	}
}
