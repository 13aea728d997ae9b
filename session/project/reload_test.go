package project

import (
	"os"
	"path/filepath"
	"testing"

	"cohort/session/config"
	"cohort/session/config/watch"
	"cohort/session/events"
	"cohort/session/home"
	"cohort/store"
	"cohort/vm/lease"
)

type noSandboxes struct{}

func (noSandboxes) Records(*Project) []store.Sandbox { return nil }
func (noSandboxes) Reapply(*Project)                 {}
func (noSandboxes) StartUntrusted(*Project)          {}

// The watcher reads a file, and may then wait while a command saves and applies a later one.
func TestAnOlderSaveNeverReplacesALaterOne(t *testing.T) {
	h := home.Home{Config: t.TempDir(), State: t.TempDir(), Cache: t.TempDir(), Moved: true}
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Error(err)
		}
	}
	must(h.Create())
	m := &Projects{Context: t.Context(), Home: h, Events: &events.Hub{}, Leases: &lease.Broker{}, Sandboxes: noSandboxes{}, UserChanged: func() {}}
	must(m.Load())

	path, themes := filepath.Join(h.Config, config.UserFile), make(chan string, 10)
	must(os.WriteFile(path, []byte("theme = 'older'"), 0o600))
	watcher, err := config.Watch(func(event watch.Event) {
		if string(event.Data) == "theme = 'older'" {
			must(config.SetUser(h.Config, "", "theme", "later"))
			must(m.ReadUserFiles(t.Context()))
		}
		m.fileChanged(event)
		themes <- m.User().Theme
	})
	if err != nil {
		t.Fatal(err)
	}
	defer watcher.Close()
	watcher.Set(path)
	if theme := <-themes; theme != "later" {
		t.Errorf("the theme in force is %q", theme)
	}
}
