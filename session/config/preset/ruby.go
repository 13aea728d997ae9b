package preset

import (
	"context"
	"errors"
	"net/url"
	"strings"
)

// rubySources prints RubyGems' default, what Bundler or gem uses in its place,
// and the URL at which Bundler reads that one's index, which may be another host's.
const rubySources = `require "bundler"
default = Gem.default_sources.first
source = Bundler.settings.mirror_for(default).to_s
source = Gem.sources.to_a.first if source == default
fetcher = Bundler::Fetcher::Base.allocate
fetcher.instance_variable_set(:@remote, Bundler::Source::Rubygems::Remote.new(Gem::Source.new(source).uri))
puts default, source, fetcher.fetch_uri`

func askRuby(ctx context.Context, h host) (answer, error) {
	out, _, err := h.run(ctx, "ruby", "-e", rubySources)
	if err != nil {
		return answer{}, err
	}
	urls := strings.Fields(out)
	if len(urls) != 3 {
		return answer{}, errors.New("it names no source")
	}
	a := answer{indexes: urls[1:2], others: urls[2:]}
	if standard, err := url.Parse(urls[0]); err == nil && strings.TrimRight(urls[0], "/") != strings.TrimRight(urls[1], "/") {
		a.mirrorOf = standard.Hostname()
	}
	return a, nil
}

// useGemMirror spells Bundler's setting mirror.HOST as a variable.
func useGemMirror(p *Preset, indexes []*url.URL, a answer) {
	host := strings.NewReplacer(".", "__", "-", "___").Replace(strings.ToUpper(a.mirrorOf))
	p.Env = map[string]string{"BUNDLE_MIRROR__" + host: indexes[0].String()}
}
