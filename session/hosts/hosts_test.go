package hosts

import (
	"testing"

	"cohort/session/config"
	"cohort/session/events"
	"cohort/session/home"
)

func TestALookUpDoesNotChangeWhichHostIsAsked(t *testing.T) {
	h := &Hosts{Context: t.Context(), Home: home.Home{Config: t.TempDir(), State: t.TempDir()}, Events: &events.Hub{}, User: func() config.User { return config.User{Host: "usual"} }}
	defer h.Close()
	if err := h.Home.Create(); err != nil {
		t.Fatal(err)
	}
	// That is what collecting garbage does, and loading a stored sandbox.
	if backend, err := h.Backend("old", "qemu"); err != nil || backend.HostName() != "old" {
		t.Fatalf("found %+v (%v)", backend, err)
	}
	if got := h.likeliest(); got != "usual" {
		t.Errorf("it would ask %q", got)
	}
	h.User = func() config.User { return config.User{} }
	if got := h.likeliest(); got != "old" {
		t.Errorf("with no usual host, it would ask %q", got)
	}
}
