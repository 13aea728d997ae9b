//go:build long

package test

import (
	"bytes"
	"image"
	"image/png"
	"testing"

	"cohort/test/mock"
	"cohort/test/rig"
)

func TestLongADroppedPictureReachesTheModel(t *testing.T) {
	t.Parallel()
	var picture bytes.Buffer
	rig.Must(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 40, 30))))
	for _, agent := range []string{"claude", "codex"} {
		t.Run(agent, func(t *testing.T) {
			s := newAgentStory(t)
			s.up(agent, "container")
			pane := s.Run("pane", "new", agent)
			s.waitStatus(pane, "idle")
			term := s.Terminal(120, 30)
			term.Line("cohort")
			term.Wait("? keys")
			term.Type("\x1b[200~" + s.Project("Desktop", "Screen Shot.png", picture.String()) + `/Screen\ Shot.png ` + "\x1b[201~")
			term.Wait("[Image #1]")
			s.Run("pane", "send", pane, mock.Prompt("true"), "Enter")
			s.WaitPane(pane, mock.Answer)
			if !s.model.Heard("image/png", "iVBORw0KGgo") {
				t.Error("the model got no picture")
			}
		})
	}
}
