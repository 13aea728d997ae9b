package schema

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cohort/vm/problem"
)

func mustParse(t *testing.T, text string) *Schema {
	t.Helper()
	s, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(problem.Text(err), want) {
		t.Errorf("got %.500v, want an error with %q", err, want)
	}
}

func testdata(t *testing.T, name string) string {
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// testdata/review.py made both files, with Pydantic 2.12.
func TestPydantic(t *testing.T) {
	text, good := testdata(t, "review.schema.json"), testdata(t, "review.json")
	s := mustParse(t, "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n"))
	if err := s.Check([]byte(good)); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ old, new, want string }{
		{`"high"`, `"grave"`, "at /findings/0/severity: value must be one of 'low', 'high'"},
		{`[3,9]`, `[3,"9"]`, "schema\nat /findings/0/place/lines/1: got string, want integer"},
		{`café.go`, `a b`, "at /findings/0/place/path: 'src/a b' does not match"},
		{`café.go`, `a\n`, "at /findings/0/place/path: "},
		{`"12.50"`, `"-."`, "at /cost: '-.' does not match"},
		{`0.9`, `1.5`, "at /confidence: maximum"},
		{`"Rename it"`, `""`, "at /findings/0/related/0/fix/text: minLength"},
		{`"place":null`, `"mood":1`, "at /findings/0/related/0: additional properties 'mood'"},
		{`"tags"`, `"labels"`, "at the top: missing property 'tags'"},
	} {
		wantError(t, s.Check([]byte(strings.Replace(good, c.old, c.new, 1))), c.want)
	}
}

func TestOutputThatIsNotOneClearValue(t *testing.T) {
	s := mustParse(t, `{"maximum": 5}`)
	for output, want := range map[string]string{
		" \n":                      "is empty",
		"```json\n{}\n```":         "not JSON, at line 1, column 1",
		"{\n  \"é\": [1,]\n}":      "not JSON, at line 2, column 11",
		`{"a": [1`:                 "ends in the middle",
		"{}\n{}":                   "goes on after its JSON value, at line 2, column 1",
		`[{"ok":1,"\u006fk":2}]`:   `has the key "ok" twice, at /0`,
		"\"\xff\"":                 "not UTF-8",
		"\ufeff1":                  "byte order mark",
		"1e99999999999999999999":   "over 400 digits",
		strings.Repeat("9", 401):   "over 400 digits",
		strings.Repeat("[", 1<<20): "nested more than 64 deep",
		strings.Repeat(" ", 5<<20): "larger than 4 MiB",
	} {
		wantError(t, s.Check([]byte(output)), want)
	}
	if err := s.Check([]byte(strings.Repeat("[", maxDepth) + strings.Repeat("]", maxDepth))); err != nil {
		t.Error(err)
	}
}

func TestManyMismatchesAreCutShort(t *testing.T) {
	err := mustParse(t, `{"items": {"type": "string"}}`).Check([]byte("[" + strings.Repeat("1,", 99) + "1]"))
	wantError(t, err, "at /9: got number, want string\nand 90 more")
}

func TestBadSchemas(t *testing.T) {
	for text, want := range map[string]string{
		`{"type": "text"}`:         "at /type: ",
		`{"type": "object",}`:      "not JSON, at line 1, column 19",
		`{"pattern": "("}`:         "at /pattern: ",
		`{"$ref": "#/$defs/Gone"}`: "#/$defs/Gone",
		`[]`:                       "at the top: got array",
		`{"enum": [` + strings.Repeat("1,", 30_000) + `1]}`: "more than 20000 values",
	} {
		_, err := Parse([]byte(text))
		wantError(t, err, want)
	}
}

func TestNothingIsFetched(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the server was asked") }))
	defer server.Close()
	file, err := filepath.Abs("testdata/review.schema.json")
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range []string{"$ref", "$schema", "$dynamicRef"} {
		for _, address := range []string{server.URL, "file://" + file} {
			_, err := Parse(fmt.Appendf(nil, `{%q: %q}`, key, address))
			wantError(t, err, "fetches nothing")
		}
	}
	_, err = Parse([]byte(`{"$ref": "testdata/review.schema.json"}`))
	wantError(t, err, `refers to "testdata/review.schema.json"`)
}

func TestWorkIsBounded(t *testing.T) {
	// Without the budget this is 2^20 steps, which ends, but with a mismatch.
	deep := strings.Repeat("[", 20) + "1" + strings.Repeat("]", 20)
	const twice = `"anyOf": [{"type": "array", "items": {"$ref": "#"}}, {"type": "array", "items": {"$ref": "#"}}]`
	for _, draft := range []string{"https://json-schema.org/draft/2020-12/schema", "http://json-schema.org/draft-07/schema#"} {
		wantError(t, mustParse(t, fmt.Sprintf(`{"$schema": %q, %s}`, draft, twice)).Check([]byte(deep)), "too much work")
	}
	backtracks := mustParse(t, `{"not": {"pattern": "^(a+)+$"}}`)
	wantError(t, backtracks.Check([]byte(`"`+strings.Repeat("a", 40)+`!"`)), "takes too long")
}

func TestOlderDraftsStillAssertFormats(t *testing.T) {
	wantError(t, mustParse(t, `{"$schema": "http://json-schema.org/draft-07/schema#", "format": "date"}`).Check([]byte(`"soon"`)), "not valid date")
}
