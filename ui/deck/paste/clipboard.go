package paste

import (
	"bytes"
	"context"
	"encoding/hex"
	"net/http"
	"os/exec"
	"runtime"
	"time"

	uv "github.com/charmbracelet/ultraviolet"
)

// clipboardWait bounds the wait for the program that owns the clipboard, which may hang.
const clipboardWait = 3 * time.Second

// clipboardPicture returns the PNG on the clipboard of a client's desktop, or nil.
func clipboardPicture(env uv.Environ) []byte {
	ctx, cancel := context.WithTimeout(context.Background(), clipboardWait)
	defer cancel()
	ask := func(program string, args ...string) []byte {
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Env, cmd.WaitDelay = env, time.Second
		if out, err := cmd.Output(); err == nil {
			return out
		}
		return nil
	}
	var picture []byte
	if runtime.GOOS == "darwin" && env.Getenv("SSH_CONNECTION") == "" {
		_, data, _ := bytes.Cut(ask("osascript", "-e", "the clipboard as «class PNGf»"), []byte("«data PNGf"))
		picture, _ = hex.AppendDecode(nil, bytes.TrimSuffix(data, []byte("»\n")))
	}
	if env.Getenv("WAYLAND_DISPLAY") != "" {
		picture = ask("wl-paste", "--type", "image/png")
	}
	if picture == nil && env.Getenv("DISPLAY") != "" {
		picture = ask("xclip", "-selection", "clipboard", "-target", "image/png", "-out")
	}
	if http.DetectContentType(picture) != "image/png" { // xclip's own text comes under any type.
		return nil
	}
	return picture
}
