package keyscan

import (
	"strings"
	"testing"
)

func TestKeysAsPeopleWriteThem(t *testing.T) {
	const random = "hush4f9a1c77e2"
	for text, key := range map[string]string{ // # is the key.
		"a # b":                                "sk-ant-api03-hush-hush",
		"#":                                    "eyJ" + strings.Repeat("hush.", 400),
		"İ # İ":                                "sk_live_" + random,
		"export MY_TOKEN='#'":                  random,
		"set -gx API_KEY_PROD #":               random,
		"**Password**: `#`":                    random,
		"| API key      | # |":                 random,
		"<apiKey>#</apiKey>":                   random,
		"The token is #":                       random,
		`os.environ.get("API_KEY", "#")`:       random,
		`os.getenv("API_KEY") or '#'`:          random,
		`process.env.API_KEY || "#"`:           random,
		"//example.com/:_authToken=#\r\n":      random,
		"Authorization: Bearer #":              random,
		"machine a login b password #":         random,
		"postgres://me:#@db":                   "hushed",
		"https://#@errors.example.com/1":       random + random,
		"PGPASSWORD=# psql":                    "hush22",
		`password: "#"`:                        "Xk9!hush%Lm",
		"curl -u me:# example.com":             "hush22",
		"https://example.com/bot1234567:#/get": "AA" + strings.Repeat("hush", 8) + "x",
		"https://hooks.slack.com/services/#":   "T000/B000/" + random,
	} {
		if got, found := Redact([]byte(strings.ReplaceAll(text, "#", key))); !found || string(got) != strings.ReplaceAll(text, "#", Gap) {
			t.Errorf("%s became %.200s", text, got)
		}
	}
}

func TestWhatOnlyResemblesAKeyStays(t *testing.T) {
	for _, text := range []string{
		"Use sk-learn-style-estimators. token = get_token_v2(path)",
		"API_KEY=your-api-key-here; postgres://user:${PASSWORD}@db; key: sha256_digest",
		"signingkey = 3AA5C34371567BD2",
		`"which-key.nvim": { "branch": "main", "commit": "370ec46f710e058c9c1646273e6b225acf47cbed" }`,
		"password = args.password2; store(key, utf8EncodedValue); docker run -u 100000:100000",
		"risk-assessment-2024-template",
		"PubkeyAcceptedAlgorithms sk-ssh-ed25519-cert-v01; --key|--tpm2-signature)",
		`let url = "ftp://".user.":".passwd."@".host`,
	} {
		if got, found := Redact([]byte(text)); found {
			t.Errorf("%s became %s", text, got)
		}
	}
}

func TestPrivateKeys(t *testing.T) {
	for text, want := range map[string]bool{
		"-----BEGIN OPENSSH PRIVATE KEY-----\r\nhush":                                   true,
		`{"private_key": "-----BEGIN PRIVATE KEY-----\r\nhush"}`:                        true,
		"-----BEGIN PGP PRIVATE KEY BLOCK-----\nA-B: c\n\nhush":                         true,
		`if line == "-----BEGIN PRIVATE KEY-----" { return errors.New("it is a key") }`: false,
	} {
		if HasPrivateKey([]byte(text)) != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}
