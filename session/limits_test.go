package session

import (
	"fmt"
	"slices"
	"testing"

	"cohort/session/layout"
	"cohort/session/sandbox"
	"cohort/store"
	"cohort/vm/problem"
)

// storeSandboxes gives the session stopped sandboxes, up to a total.
func (w *world) storeSandboxes(total int) {
	w.must(w.m.db.Update(func(tx *store.Tx) (err error) {
		for n := 1; n < total && err == nil; n++ {
			name := fmt.Sprint("app", n)
			err = store.Sandboxes.Put(tx, name, store.Sandbox{Name: name, Project: w.project, Backend: "qemu", Authority: "first", Forked: true})
		}
		return err
	}))
	w.restartDaemon()
}

func TestASessionHasAThousandSandboxes(t *testing.T) {
	inWorld(t, func(w *world) {
		w.storeSandboxes(999)
		w.openPane("hello")
		w.fails(w.m.Sandboxes.CheckFree("one", "two"), "at most 1000 sandboxes")
		_, err := w.m.Sandboxes.Fork(w.Context(), "api", "a-last", "")
		w.must(err)
		_, err = w.m.Sandboxes.Fork(w.Context(), "api", "more", "")
		w.fails(err, "at most 1000 sandboxes")

		w.must(w.m.Sandboxes.Remove(w.Context(), "app1"))
		w.must(w.m.Sandboxes.CheckFree("more"))
		all := w.m.Sandboxes.All()
		if len(all) != 999 || all[998].Name != "a-last" || slices.ContainsFunc(all, func(sb *sandbox.Sandbox) bool { return sb.Name == "app1" }) {
			w.Fatalf("there are %d sandboxes, and the newest is %s", len(all), all[len(all)-1].Name)
		}
	})
}

func TestAMessageNamesFewOfManySandboxes(t *testing.T) {
	inWorld(t, func(w *world) {
		w.storeSandboxes(100)
		_, unknown := w.m.Sandboxes.Get("web")
		_, ambiguous := w.m.Sandboxes.FullName("ap")
		for _, err := range []error{unknown, ambiguous} {
			if w.fails(err, "and 88 more"); len(problem.Text(err)) > 300 {
				w.Fatalf("the message is long: %s", problem.Text(err))
			}
		}
	})
}

func TestASessionHasFourThousandPanes(t *testing.T) {
	inWorld(t, func(w *world) {
		defer w.hold("create")() // No program starts.
		for range 4000 {
			_, err := w.m.Panes.NewPane("api", nil, layout.Place{})
			w.must(err)
		}
		_, err := w.m.Panes.NewPane("api", nil, layout.Place{})
		w.fails(err, "at most 4000 panes")
		sb, err := w.m.Sandboxes.Get("api")
		w.must(err)
		w.must(w.m.Panes.Forget(sb))
		_, err = w.m.Panes.NewPane("api", nil, layout.Place{})
		w.must(err)
	})
}
