package lease

import (
	"strings"
	"testing"
)

func TestADecoyIsNeverStored(t *testing.T) {
	stored := &disk{}
	b := must(NewBroker(stored, NewVault(t.TempDir(), true), func() {}))
	defer b.Close()
	name := b.NewDecoy(must(NewSecret(planted)))
	must(b.SetCredentials("trial", []Credential{{Secret: name, Env: "KEY", Hosts: []string{"decoy.test"}}}))
	ok(t, b.Activate("trial"))
	is(t, b.List()[0].State, Active)
	is(t, len(must(b.Secrets())), 0)
	is(t, len(must(stored.LoadLeases()).Pins), 0)
	is(t, strings.Contains(string(stored.data), planted), false)

	b.DropDecoy(name)
	says(t, b.Renew(b.List()[0].ID), name)
	is(t, b.List()[0].State == Active, false)
}
