package preset

import (
	"context"
	"net/url"
	"os"
	"slices"

	"cohort/vm/lazy"
)

var composerRepository = lazy.Compile(`(?m)^\[repositories\..*\.type\] composer\r?\n\[repositories\..*\.url\] (\S+)`)

func askComposer(ctx context.Context, h host) (answer, error) {
	if slices.Contains(h.env, "COMPOSER_HOME="+os.DevNull) { // Composer must be able to write there.
		dir, err := folderWith("config.json", "{}")
		if err != nil {
			return answer{}, err
		}
		defer os.RemoveAll(dir)
		h = h.with("", "COMPOSER_HOME="+dir)
	}
	out, _, err := h.run(ctx, "composer", "config", "--global", "--list", "--no-interaction", "--no-plugins", "--no-ansi")
	var a answer
	for _, found := range composerRepository().FindAllStringSubmatch(out, -1) {
		a.indexes = append(a.indexes, found[1])
	}
	return a, err
}

// useComposerMirror replaces the default with the first repository, as no variable can.
func useComposerMirror(p *Preset, indexes []*url.URL, _ answer) {
	command := "composer config --global repositories.packagist composer " + shellWord(indexes[0])
	if indexes[0].Scheme == "http" {
		command += " && composer config --global secure-http false"
	}
	p.Setup = []string{"if command -v composer; then " + command + "; fi"}
}
