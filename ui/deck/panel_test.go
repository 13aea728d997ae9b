package deck

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"cohort/vm/egress"
)

func TestEachAnswerToAQuestion(t *testing.T) {
	for keys, call := range map[string]string{
		"o":  "answer 1 true",
		"d":  "answer 1 false",
		"h":  "grant web cdn.example.com 0 deny false for 1h0m0s all false",
		"a":  "grant web cdn.example.com 0 deny false for 0s all false",
		"A":  "grant web cdn.example.com 0 deny false for 0s all true",
		"Dy": "grant web cdn.example.com 0 deny true for 0s all false",
		"x":  "cut off web true",
	} {
		u := busyWorld(t).attach(t, 80, 24)
		u.send(keys)
		u.caused()
		u.sees("web asks to reach", "cdn.example.com")
		u.send(prefix + "a" + keys)
		u.caused(call)
	}
}

func TestAKeyNeverLandsOnAQuestionThatTookAnothersPlace(t *testing.T) {
	w := busyWorld(t)
	u := w.attach(t, 80, 24)
	u.send(prefix + "e")
	w.state.Questions = nil
	w.hold(2, "web", "evil.example.com")
	u.wait(0)
	u.send("a")
	u.caused()
}

func TestSelectionHoldsUnderAFlood(t *testing.T) {
	w := newWorld(t, "api")
	w.lend("api", "github", time.Hour)
	w.decide("api", egress.Deny, "wanted.example.com").Port = 5432
	u := w.attach(t, 80, 24)
	u.sees("✗ wanted.example.com:5432")
	u.send(prefix + "e")
	for round := range 5 {
		w.decisions = nil
		for i := range 200 {
			w.decide("api", egress.Deny, fmt.Sprintf("flood%d.example.com", 100*round+i))
		}
		slices.Reverse(w.decisions)
		u.wait(0)
		u.sees("✗ api wanted.example.com:5432", "api github")
	}
	u.send("a")
	u.caused("grant api wanted.example.com 5432 deny false for 0s all false")
}

func TestFiltersNarrowTheListUntilThePanelIsLeft(t *testing.T) {
	for keys, hidden := range map[string]string{"/PASTE\r": "docs.example", "v": "docs.example", "vv": "paste.example", "s": "docs.example"} {
		u := busyWorld(t).attach(t, 132, 24)
		u.send(prefix + "e" + keys)
		u.seesNo(hidden)
		u.sees("only ", "cdn.example.com")
		u.send("q")
		u.sees(hidden)
	}
}

func TestALeakIsRaisedUntilSeenAndCannotBeAllowed(t *testing.T) {
	w := newWorld(t, "api")
	d := w.decide("api", egress.Deny, "thief.example.com")
	d.Leak, d.Reason = true, egress.ReasonLeak
	w.decide("api", egress.Deny, "other.example.com")
	u := w.attach(t, 80, 24)
	u.wait(time.Hour)
	u.sees("api tried to leak a token")
	u.send(prefix + "ea")
	u.caused()
	u.sees("LEAK", "An allow would not change this")
	u.seesNo("tried to leak")
}

func TestAllowingNeverWidensANarrowRuleUnasked(t *testing.T) {
	w := newWorld(t, "api")
	w.decide("api", egress.Allow, "narrow.example.com")
	w.decide("api", egress.Deny, "narrow.example.com").Reason = egress.ReasonRequest
	u := w.attach(t, 80, 24)
	u.send(prefix + "egaGa")
	u.caused()
	u.sees("Allow all of narrow.example.com?")
}

func TestLeaseKeysNeedToKnowWhichLease(t *testing.T) {
	u := busyWorld(t).attach(t, 132, 24)
	u.sees("11:00")
	u.wait(time.Second)
	u.sees("10:59")
	u.send(prefix + "en")
	u.caused()
	u.send("jn" + "gry")
	u.caused("renew api-github", "revoke api-models")
}

func TestTimelineTakesAndForks(t *testing.T) {
	u := newWorld(t, "api").attach(t, 80, 24)
	u.send(prefix + "Stgood\r" + "ftry\r" + prefix + "F\r")
	u.caused("snapshot api good", "fork api try good", "fork api")
}

func (w *world) download(sandbox, host string, count int) {
	for range count {
		d := w.decide(sandbox, egress.Allow, host)
		d.Method, d.Path = "GET", fmt.Sprintf("/files/%d/it.tgz", len(w.decisions))
	}
}

func TestDownloadsShareOneRow(t *testing.T) {
	w := newWorld(t, "api")
	w.decide("api", egress.Deny, "paste.example.com")
	w.download("api", "packages.example.com", 150)
	upload := w.decide("api", egress.Allow, "packages.example.com")
	upload.Method, upload.Path = "PUT", "/files/mine"
	u := w.attach(t, 80, 24)
	u.send(prefix + "e")
	u.sees("✗ api paste.example.com", "GET  packages.example.com/files/…", "×150", "PUT  packages.example.com/files/mine", "✓ 151  ✗ 1")
	u.send("j\r")
	w.download("api", "packages.example.com", 1)
	u.wait(0)
	u.sees("detail", "/files/153/it.tgz", "/files/151/it.tgz", "151 times")
	u.send("\r/files/77/\r")
	u.sees("×151")
	u.seesNo("mine")
}

func TestDenialsStayInSightOfThePanes(t *testing.T) {
	w := newWorld(t, "api")
	w.decide("api", egress.Deny, "paste.example.com")
	for i := range 50 {
		w.download("api", fmt.Sprint("mirror", i, ".test"), 2)
	}
	w.attach(t, 120, 24).sees("✗ api paste.example.com", "mirror49.test", "mirror31.test")
}
