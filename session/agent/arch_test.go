package agent

import (
	"runtime"
	"strings"
	"testing"
)

func TestProfileForAnotherProcessor(t *testing.T) {
	p, err := Load(t.TempDir(), "claude")
	if err != nil {
		t.Fatal(err)
	}
	other, spelt := "arm64", "linux-arm64"
	if runtime.GOARCH == other {
		other, spelt = "amd64", "linux-x64"
	}
	there := p.For(other)
	if !strings.HasSuffix(forHost(there.Dependencies[0]), spelt) || !strings.Contains(forHost(there.Program), spelt) {
		t.Errorf("for %s it fetches %q and runs %q", other, there.Dependencies, there.Program)
	}
	if strings.HasSuffix(forHost(p.Dependencies[0]), spelt) {
		t.Error("the original profile was changed")
	}
}
