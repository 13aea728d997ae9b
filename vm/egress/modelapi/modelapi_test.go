package modelapi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"testing"

	"cohort/vm/problem"
)

func TestWhichRequestsAreRead(t *testing.T) {
	for address, want := range map[string]bool{
		"api.anthropic.com/v1/messages":                                true,
		"API.Anthropic.com./V1/Messages":                               true,
		"api.anthropic.com/v2/not-yet-invented":                        true,
		"api.anthropic.com/v1/files":                                   false,
		"api.anthropic.com/v1/files/x":                                 true,
		"eu.api.openai.com/v1/responses":                               true,
		"api.openai.com/v1/audio/transcriptions":                       false,
		"api.openai.com/v1/images/edits":                               true,
		"api.openai.com/v1/realtime/calls":                             true,
		"chatgpt.com/backend-api/codex/responses":                      true,
		"mine.openai.azure.com/openai/deployments/d/chat/completions":  true,
		"generativelanguage.googleapis.com/v1beta/interactions":        true,
		"generativelanguage.googleapis.com/upload/v1beta/files":        false,
		"generativelanguage.googleapis.com/upload/v1beta/interactions": true,
		"generativelanguage.mtls.googleapis.com/v1beta/interactions":   true,
		"cloudcode-pa.googleapis.com/v1internal:generateContent":       true,
		"us-east5-aiplatform.googleapis.com/v1/x:rawPredict":           true,
		"aiplatform.eu.rep.googleapis.com/v1/x:rawPredict":             true,
		"bedrock-runtime.eu-west-1.amazonaws.com/model/m/converse":     true,
		"aiplatform.storage.googleapis.com/object":                     false,
		"storage.googleapis.com/v1/messages":                           false,
		"api.anthropic.com.example.com/v1/messages":                    false,
	} {
		host, path, _ := strings.Cut(address, "/")
		if _, got := For(host, "/"+path); got != want || want && !IsHost(host) {
			t.Errorf("%s: read is %v, and IsHost %v", address, got, IsHost(host))
		}
	}
}

const at = "https://x.test/a"

var (
	document     = []Fetch{{Document, at, false}}
	server       = []Fetch{{Server, at, false}}
	serverAndKey = []Fetch{{Server, at, true}}
)

func anywhere(tool string) []Fetch { return []Fetch{{Anywhere, tool, false}} }

// In a body, @ stands for the address above.
var readable = map[string][]Fetch{
	// Bedrock, and gateways
	`{"messages":[{"content":[{"document":{"source":{"s3Location":{"uri":"s3://b/k"}}}}]}]}`:                                   {{Document, "https://b.s3.amazonaws.com/k", false}},
	`{"messages":[{"content":[{"toolUse":{"input":{"image_url":@}}},{"toolResult":{"content":[{"json":{"image_url":@}}]}}]}]}`: nil,
	`{"model":"m","api_base":@}`: server,
	`{"messages":[{"content":[{"file":{"file_data":@}},{"file":{"file_id":"file-1","file_data":"data:application/pdf;base64,QQ=="}}]}]}`: document,

	// Anthropic
	`{"messages":[{"content":[{"type":"image","source":{"type":"url","url":@}}]}]}`:                                    document,
	`{"messages":[{"content":[{"type":"tool_result","content":[{"source":{"\u0075rl":@}},{"source":{"url":@}}]}]}]}`:   document,
	`{"messages":[{"content":[{"source":{"type":"content","content":[{"source":{"url" : "https:\/\/x.test/a"}}]}}]}]}`: document,
	`{"requests":[{"params":{"mcp_servers":[{"type":"url","url":@}]}}]}`:                                               server,
	`{"mcp_servers":[{"url":@,"authorization_token":"t"}]}`:                                                            serverAndKey,
	`{"mcp_servers":[{"url":@,"authorization_token":null}]}`:                                                           server,
	`{"tools":[{"type":"web_fetch_20250910","blocked_domains":["x.test"]}]}`:                                           anywhere("web_fetch"),
	`{"tools":[{"type":"web_fetch_20990101","allowed_domains":[ ]}]}`:                                                  anywhere("web_fetch"),
	`{"tools":[{"type":"web_fetch_20250910","allowed_domains":[null]}]}`:                                               anywhere("a list that names no domain"),
	`{"tools":[{"type":"web_fetch_20250910","allowed_domains":["*.x.test"]}]}`:                                         anywhere("a list of domains with a wildcard"),
	`{"tools":[{"allowed_domains":["x.test","y.test/a/b*/c"],"type":"web_fetch_20260318"}]}`:                           {{Site, "https://x.test", false}, {Site, "https://y.test/a/", false}},
	`{"messages":[{"content":[{"type":"tool_addition","tool":{"definition":{"type":"web_fetch_20260318"}}}]}]}`:        anywhere("web_fetch"),
	`{"tools":[{"type":"agent_toolset_20260401"}]}`:                                                                    anywhere("agent_toolset"),
	`{"config":{"type":"cloud","networking":{"type":"unrestricted"}}}`:                                                 anywhere("hosted code"),
	`{"agent":"a","environment_id":"e"}`:                                                                               anywhere("a hosted agent"),
	`{"resources":[{"type":"github_repository","url":@,"authorization_token":"t"}]}`:                                   serverAndKey,
	`{"tools":[{"type":"web_search_20250305","allowed_domains":["x.test"]},{"name":"web_fetch"}]}`:                     nil,
	`{"tools":[{"input_schema":{"properties":{"URL":{},"url":{},"image_url":@}}}]}`:                                    nil,
	`{"messages":[{"content":[{"type":"tool_use","input":{"source":{"URL":1,"url":@,"url":2}}}]}]}`:                    nil,
	`{"messages":[{"content":[{"type":"web_fetch_tool_result","content":{"type":"web_fetch_result","url":@}}]}]}`:      nil,
	`{"messages":[{"content":[{"type":"search_result","source":@},{"text":@,"citations":[{"url":@}]}]}]}`:              nil,
	`{"messages":[{"content":"cut \ud83d"},{"content":[{"input":{"\udc00":1}}]}]}`:                                     nil,

	// OpenAI
	`{"input":[{"content":[{"type":"input_image","image_url":@}]}]}`:                                                    document,
	`{"type":"response.create","input":[{"type":"function_call_output","output":[{"file_url":@}]}]}`:                    document,
	`{"messages":[{"content":[{"type":"image_url","image_url":{"url":@}}]}]}`:                                           document,
	`{"prompt":{"variables":{"URL":"a","schema":{"type":"input_image","image_url":@}}}}`:                                document,
	`{"type":"response.create","response":{"tools":[{"type":"mcp","server_url":@,"headers":{}}]}}`:                      server,
	`{"type":"session.update","session":{"tools":[{"type":"mcp","server_url":@,"headers":{"URL":"k"}}]}}`:               serverAndKey,
	`{"input":[{"type":"additional_tools","tools":[{"type":"mcp","server_url":@,"authorization":"t"}]}]}`:               serverAndKey,
	`{"tools":[{"type":"mcp","connector_id":"connector_gmail","authorization":"t"}]}`:                                   {{Anywhere, "an MCP connector or tunnel", true}},
	`{"tools":[{"container":{"network_policy":{"type":"allowlist","allowed_domains":["x.test/a"]}}}]}`:                  server,
	`{"network_policy":{"type":"allowlist","allowed_domains":["x.test/a"],"domain_secrets":[{"domain":"x.test"}]}}`:     serverAndKey,
	`{"environment":{"type":"openai_hosted"}}`:                                                                          anywhere("a hosted environment"),
	`{"environment":{"type":"openai_hosted","network":{"access":"restricted","blocked_domains":["x.test"]}}}`:           anywhere("hosted code"),
	`{"input_file_id":"file-1","endpoint":"/v1/responses"}`:                                                             anywhere("a batch from a file"),
	`{"commands":{"search_query":[{"q":@}],"open":[{"ref_id":"turn0search1"},{"ref_id":@}]}}`:                           document,
	`{"url":@,"event_types":["response.completed"]}`:                                                                    server,
	`{"tools":[{"type":"shell","environment":{"type":"container_auto","network_policy":{"type":"disabled"}}}]}`:         nil,
	`{"tools":[{"type":"computer_use_preview","environment":"browser"},{"environment":{"type":"local"}}],"input":"hi"}`: nil,
	`{"input":[{"content":[{"image_url":"data:image/png;base64,AA"},{"file_id":"file-1","file_url":null}]}]}`:           nil,
	`{"input":[{"type":"web_search_call","action":{"type":"open_page","url":@,"sources":[{"type":"url","url":@}]}}]}`:   nil,
	`{"tools":[{"type":"namespace","tools":[{"parameters":{"URL":{},"url":{},"server_url":@}}]}]}`:                      nil,

	// Gemini
	`{"contents":[{"parts":[{"fileData":{"fileUri":@}}]}]}`:                                                  document,
	`{"request":{"contents":{"parts":{"file_data":{"file_uri":@}}}}}`:                                        document,
	`{"contents":[{"parts":[{"functionResponse":{"parts":[{"fileData":{"fileUri":@}}]}}]}]}`:                 document,
	`{"contents":[{"parts":[{"fileData":{"fileUri":"gs://b/o"}}]}]}`:                                         {{Document, "https://storage.googleapis.com/b/o", false}},
	`{"instances":[{"video":{"uri":@}}]}`:                                                                    document,
	`{"input":[{"type":"document","uri":@}]}`:                                                                document,
	`{"input":[{"type":"function_result","result":[{"type":"image","uri":@}]}]}`:                             document,
	`{"tools":[{"urlContext":{}}]}`:                                                                          anywhere("url_context"),
	`{"setup":{"tools":{"url_context":{}}}}`:                                                                 anywhere("url_context"),
	`{"tools":[{"type":"url_context"}]}`:                                                                     anywhere("url_context"),
	`{"tools":[{"mcpServers":[{"streamableHttpTransport":{"url":@,"headers":{"a":"b"}}}]}]}`:                 serverAndKey,
	`{"tools":[{"type":"mcp_server","url":@}]}`:                                                              server,
	`{"webhook_config":{"uris":[[@]]}}`:                                                                      server,
	`{"tools":[{"retrieval":{"externalApi":{"endpoint":@}}}]}`:                                               server,
	`{"tools":[{"exaAiSearch":{"apiKey":"k"}}]}`:                                                             {{Anywhere, "exa_ai_search", true}},
	`{"agent":"deep-research","input":"hi"}`:                                                                 anywhere("a hosted agent"),
	`{"environment":{"type":"remote","network":{}}}`:                                                         anywhere("hosted code"),
	`{"environment":{"network":{"allowlist":[{"domain":"x.test/a","transform":[{"a":"b"}]}]}}}`:              serverAndKey,
	`{"environment":{"network":"disabled","sources":[{"type":"repository","source":@}]}}`:                    server,
	`{"batch":{"inputConfig":{"fileName":"files/a"}}}`:                                                       anywhere("a batch from a file"),
	`{"tools":[{"googleSearch":{},"urlContext":null,"functionDeclarations":[{"parameters":{"URL":{}}}]}]}`:   nil,
	`{"parts":[{"functionCall":{"args":{"fileUri":@}}},{"functionResponse":{"response":{"fileUri":@}}}]}`:    nil,
	`{"input":[{"type":"function_result","result":{"URL":1,"url":@,"a":{"image_url":@}}}]}`:                  nil,
	`{"parts":[{"fileData":{"fileUri":"https://generativelanguage.googleapis.com/v1beta/files/abc-1"}}]}`:    nil,
	`{"toolResponse":{"functionResponses":[{"response":{"URL":1,"url":2}}]},"parts":{"fileUri":"files/ab"}}`: nil,

	``: nil,
}

var refused = map[string]string{
	`{"messages":[],"messages":[]}`:             "repeats",
	`{"stream":true,"stream":false}`:            "repeats",
	`{"source":{"url":"data:,","\u0075rl":@}}`:  "repeats",
	`{"fileUri":"files/a","file_uri":@}`:        "repeats",
	`{"Tools":[]}`:                              "spells",
	`{"source":{"URL":@}}`:                      "spells",
	`{"ſource":{"url":@}}`:                      "spells",
	`{"source":{"url\ud800":@}}`:                "spells",
	`{"tools":[{"allowedDomains":["x.test"]}]}`: "spells",
	`{} {"image_url":@}`:                        "goes on",
	`{}x`:                                       "goes on",
	`[{"image_url":@}]`:                         "not a JSON object",
	"\ufeff{}":                                  "not a JSON object",
	"--x\r\n":                                   "not a JSON object",
	`{"a":1,}`:                                  "not valid JSON",
	`{'a':1}`:                                   "not valid JSON",
	`{"a":[`:                                    "not valid JSON",
	`{"a":[1}`:                                  "not valid JSON",
	"{\"a\":\"\xe2\"}":                          "UTF-8",
	`{1:2}`:                                     "not valid JSON",
	`{"image_url":"https://a.test\\.x.test/"}`:         "read differently",
	`{"image_url":"https://a.test\u0040x.test/"}`:      "read differently",
	`{"image_url":"https://a.te\tst/"}`:                "read differently",
	`{"image_url":"https://ａ.test/"}`:                  "read differently",
	`{"image_url":" https://x.test/"}`:                 "read differently",
	`{"image_url":"https:x.test"}`:                     "read differently",
	`{"image_url":"//x.test"}`:                         "read differently",
	`{"image_url":"ftp://x.test"}`:                     "read differently",
	`{"type":"web_fetch_1","allowed_domains":[""]}`:    "read differently",
	`{"type":"web_fetch_1","allowed_domains":[@]}`:     "read differently",
	`{"args":` + strings.Repeat("[", maxDepth):         "nested",
	`{"` + strings.Repeat("k", maxKey) + `":1}`:        "longer",
	`{"url":"` + strings.Repeat("u", maxURL) + `"}`:    "more than",
	`{"url":[` + strings.Repeat("@,", 2000) + `@]}`:    "more than",
	`{"type":"` + strings.Repeat(" ", maxWord) + `x"}`: "longer",
}

func expand(body string) []byte { return []byte(strings.ReplaceAll(body, "@", `"`+at+`"`)) }

func TestFetches(t *testing.T) {
	for body, want := range readable {
		if got, err := (API{}).Fetches(expand(body)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s\ngives %v, %v; want %v", body, got, err, want)
		}
	}
}

func TestDoubtfulBodiesAreRefused(t *testing.T) {
	for body, want := range refused {
		got, err := API{}.Fetches(expand(body))
		if err == nil || !strings.Contains(problem.Text(err), want) || strings.Count(problem.Text(err), "\n") != 1 {
			t.Errorf("%.80s\ngives %v, %v; want %q and a way out", body, got, err, want)
		}
	}
}

func TestAnEndpointThatTakesFormsToo(t *testing.T) {
	api, _ := For("api.openai.com", "/v1/images/edits")
	form := "--b\r\nContent-Disposition: form-data; name=%q\r\n\r\nx\r\n--b--\r\n"
	if got, err := api.Fetches(fmt.Appendf(nil, form, "image")); got != nil || err != nil {
		t.Errorf("an upload gives %v, %v", got, err)
	}
	if _, err := api.Fetches(fmt.Appendf(nil, form, "images[][image_url]")); err == nil {
		t.Error("a form with a URL passes")
	}
	if got, err := api.Fetches(expand(`{"images":[{"image_url":@}]}`)); !slices.Equal(got, document) {
		t.Errorf("JSON gives %v, %v", got, err)
	}
}

// shapes returns bodies of about size bytes that are costly in different ways.
func shapes(size int) map[string][]byte {
	fill := func(start, unit, end string) []byte {
		return slices.Concat([]byte(start), bytes.Repeat([]byte(unit), size/len(unit)), []byte(end))
	}
	keys := []byte("{")
	for i := 0; len(keys) < size; i++ {
		keys = fmt.Appendf(keys, `"k%d":0,`, i)
	}
	code := strings.Repeat(`\tif err := run(\"a name\"); err != nil { // what it does, and why\n`, 30)
	return map[string][]byte{
		"conversation": fill(`{"model":"m","messages":[`,
			`{"role":"assistant","content":[{"type":"text","text":"I will read it."},{"type":"tool_use","id":"toolu_01","name":"Read","input":{"file_path":"/a/b.go"}}]},`+
				`{"role":"user","content":[{"type":"tool_result","tool_use_id":"toolu_01","content":"`+code+`"}]},`, `{}]}`),
		"picture":      fill(`{"image_url":"data:image/png;base64,`, "AAAA", `"}`),
		"keys":         append(keys, `"z":0}`...),
		"objects":      fill(`{"a":[`, `{"type":"\u0061"},`, `{}]}`),
		"own files":    fill(`{"file_uri":[`, `"files/a",`, `""]}`),
		"lists":        fill(`{"a":[`, `{"file_uri":[]},`, `{}]}`),
		"nested lists": slices.Concat(bytes.Repeat([]byte(`{"file_uri":[`), 90), fill("", "0,", "0"), bytes.Repeat([]byte(`]}`), 90)),
		"depth":        fill(`{"args":`, "[", ""),
		"long key":     fill(`{"args":{"`, "~", `":x`),
	}
}

func TestNoShapeCostsMuchMemory(t *testing.T) {
	const size = 2 << 20
	for name, body := range shapes(size) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _ = API{}.Fetches(body)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > size/2 {
			t.Errorf("%s: %d bytes were allocated for a body of %d", name, used, len(body))
		}
	}
}

func BenchmarkFetches(b *testing.B) {
	for name, body := range shapes(1 << 20) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, _ = API{}.Fetches(body)
			}
		})
	}
}

// FuzzFetches holds the reader against the standard library's parser: what
// passes must mean the same after that one has read and rewritten it.
func FuzzFetches(f *testing.F) {
	for body := range readable {
		f.Add(expand(body))
	}
	for body := range refused {
		if len(body) < 1000 {
			f.Add(expand(body))
		}
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		original := bytes.Clone(body)
		got, err := API{}.Fetches(body)
		if !bytes.Equal(body, original) {
			t.Fatal("the body was changed")
		}
		if err != nil || len(body) == 0 {
			return
		}
		if !json.Valid(body) { // a bad escape in prose is left for the provider to refuse
			body = withoutProse(body)
		}
		var tree any
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.UseNumber()
		if err := decoder.Decode(&tree); err != nil || !json.Valid(body) {
			t.Fatalf("what is not JSON passed: %v", err)
		}
		rewritten, _ := json.Marshal(tree)
		again, _ := API{}.Fetches(rewritten)
		for _, fetch := range again {
			if !slices.Contains(got, fetch) {
				t.Fatalf("%v was missed in %v", fetch, got)
			}
			if u, err := url.Parse(fetch.URL); fetch.Kind != Anywhere && (err != nil || u.Hostname() == "") {
				t.Fatalf("%q has no host", fetch.URL)
			}
		}
	})
}
