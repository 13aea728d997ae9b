package lease

import (
	"encoding/base64"
	"strings"
	"testing"
)

func TestAPrefixIsOnlyForTheClient(t *testing.T) {
	d, prefixed := newDaemon(t), credential(true, "a.test")
	prefixed.Prefix = "github_pat_"
	token := d.up("api", prefixed, credential(true, "b.test"))
	bare, found := strings.CutPrefix(token, prefixed.Prefix)
	is(t, found && isToken(bare), true)

	basic := func(password string) string {
		return basicScheme + base64.StdEncoding.EncodeToString([]byte("me:"+password))
	}
	is(t, d.use("api", "a.test", "Bearer "+token), "Bearer "+planted)
	is(t, d.use("api", "b.test", "token "+token), "token "+planted)
	is(t, d.use("api", "a.test", basic(token)), basic(planted))
	is(t, d.use("api", "a.test", bare), planted)
	says(t, d.use("api", "c.test", token), "outside its lease")
	says(t, d.use("api", "a.test", "Bearer github_pat_stranger"+bare), "not the user's")

	prefixed.Prefix = "a b"
	says(t, prefixed.Validate(), "prefix")
}
