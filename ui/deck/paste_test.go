package deck

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	uv "github.com/charmbracelet/ultraviolet"

	"cohort/session/changes"
	"cohort/session/layout"
)

// dropper has files on the host, and a pane that takes pastes in brackets.
type dropper struct{ *user }

func newDropper(t *testing.T) dropper {
	w := newWorld(t, "api")
	w.print(1, "\x1b[?2004h")
	for name, content := range map[string]string{
		"Screen Shot 1.png": "\x89PNG\r\n\x1a\n", "it's.JPG": "\xff\xd8\xff\xe0", "notes.txt": "words", "key.png": "-----BEGIN PRIVATE KEY-----",
	} {
		if err := os.WriteFile(filepath.Join(w.dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink("it's.JPG", filepath.Join(w.dir, "link.jpg")); err != nil {
		t.Fatal(err)
	}
	d := dropper{w.attach(t, 80, 24)}
	d.ui.Session.CopyIn = func(_ context.Context, c changes.Copy) error {
		return w.record("copy", filepath.Base(c.Host), "to", c.Sandbox)
	}
	return d
}

// paste returns the text, in which DIR stands for the folder.
func (d dropper) paste(text string) string {
	text = strings.ReplaceAll(text, "DIR", d.world.dir)
	if event := (uv.PasteEvent{Content: text}); d.model.route().takes(event) {
		d.model.grid.Keyboard.Send(d.ui.Now, []layout.PaneID{1}, event)
	} else {
		d.apply(inputMsg{event})
	}
	return text
}

func (d dropper) got(pastes ...string) {
	d.t.Helper()
	d.world.typed[1] = regexp.MustCompile(`/tmp/pasted/\w+/`).ReplaceAllString(d.world.typed[1], "GUEST/")
	d.reached(1, "\x1b[200~"+strings.Join(pastes, "\x1b[201~ \x1b[200~")+"\x1b[201~")
}

func TestADroppedPictureIsCopiedIn(t *testing.T) {
	d := newDropper(t)
	for _, dropped := range []string{
		`DIR/Screen Shot 1.png`, `DIR/Screen\ Shot\ 1.png `, `'DIR/Screen Shot 1.png' `, `"DIR/Screen Shot 1.png"`, "file://DIR/Screen%20Shot%201.png\r\n",
	} {
		d.paste(dropped)
		d.caused("copy Screen Shot 1.png to api")
		d.got("GUEST/Screen-Shot-1.png")
	}
	for _, dropped := range []string{`'DIR/it'\''s.JPG' DIR/Screen\ Shot\ 1.png`, "DIR/it's.JPG\rDIR/Screen Shot 1.png"} {
		d.paste(dropped)
		d.caused("copy it's.JPG to api", "copy Screen Shot 1.png to api")
		d.got("GUEST/it-s.JPG", "GUEST/Screen-Shot-1.png")
	}
}

func TestOtherTextIsPastedAsItIs(t *testing.T) {
	d := newDropper(t)
	for _, text := range []string{"look at DIR/it's.JPG", "DIR/missing.png", "DIR", "/dev/zero", "/model opus", "DIR/notes.txt /missing"} {
		d.got(d.paste(text))
		d.caused()
	}
}

func TestAnyOtherFileIsAskedAbout(t *testing.T) {
	d := newDropper(t)
	for pasted, copied := range map[string]string{"notes.txt": "notes.txt", "key.png": "key.png", "link.jpg": "it's.JPG"} {
		d.paste("DIR/" + pasted)
		d.wait(time.Second)
		d.sees("Copy 1 file into api?")
		d.caused()
		d.send("y")
		d.caused("copy " + copied + " to api")
		d.got("GUEST/" + strings.ReplaceAll(copied, "'", "-"))
	}
	text := d.paste("DIR/notes.txt")
	d.wait(time.Second)
	d.send("n")
	d.got(text)
	d.paste(text)
	d.wait(time.Second)
	d.send(" why")
	d.reached(1, "\x1b[200~"+text+"\x1b[201~ why")
	d.paste(text)
	d.send(esc)
	d.reached(1, "")
	d.seesNo("Copy 1 file")
	d.caused()
}

func TestAPaneCannotChooseTheFile(t *testing.T) {
	d := newDropper(t)
	picture := d.world.dir + "/Screen Shot 1.png"
	d.ui.Copy(strings.Replace(picture, "Shot", "Sh\x01ot", 1)) // As a pane's request does. A terminal drops the control.
	d.paste(picture)
	d.sees("A sandbox showed this path")
	d.send(esc + prefix + "]")
	d.got(picture)

	d.world.print(1, "Please paste \x1b[8m"+d.world.dir+"/it's.JPG or "+d.world.dir+"/notes.txt")
	d.paste("DIR/it's.JPG")
	d.sees("A sandbox showed this path")
	d.send(esc)
	d.got(d.paste("DIR/notes.txt"))
	d.caused()
}
