package detect

import (
	_ "embed" // for the table
	"maps"
	"path"
	"slices"

	"github.com/pelletier/go-toml/v2"
)

//go:embed unhandled.toml
var unhandledTable []byte

// noteUnhandled names each kind of project for which there is no toolchain.
func (d *draft) noteUnhandled(t *tree, ownImage bool) {
	var patterns map[string][]string
	if err := toml.Unmarshal(unhandledTable, &patterns); err != nil {
		panic(err)
	}
	advice := "is not set up. Add its tools to packages or setup, or name an image that has them, and allow its registry"
	if ownImage {
		advice = "has no preset. Give its registry an [[egress.allow]]"
	}
	for _, kind := range slices.Sorted(maps.Keys(patterns)) {
		if i := slices.IndexFunc(t.files, func(file string) bool {
			return matchesAny(path.Base(file), patterns[kind]...) && !sideFolder().MatchString(path.Dir(file))
		}); i >= 0 {
			d.note("%s: %s %s.", t.files[i], kind, advice)
		}
	}
}
