package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"runtime"
	"strings"
	"time"

	"cohort/vm/problem"
)

const (
	maxIndexBytes = 128 << 20
	// stallLimit is how long a registry may send nothing.
	stallLimit = time.Minute
)

var errSignIn = errors.New("it wants a sign-in")

// A Release is one version of an agent, down to the bytes. It is stored as JSON.
type Release struct {
	Version string `json:"version"`
	// Parts has the package, and then its dependencies.
	Parts []Part `json:"parts"`
	// Program is the file to run. It is known once the release has been fetched.
	Program string `json:"-"`
}

// A Part is one npm package of a Release.
type Part struct {
	Package   string `json:"package"`
	Version   string `json:"version"`
	Integrity string `json:"integrity"`
	// Folder is where in the release it is unpacked.
	Folder string `json:"folder"`
}

// manifest is what a registry says of one version of a package.
type manifest struct {
	Version                            string
	Dependencies, OptionalDependencies map[string]string
	Dist                               struct{ Tarball, Integrity string }
	Engines                            engines
}

type engines struct{ Node string }

// UnmarshalJSON ignores the list that old packages have in this place.
func (e *engines) UnmarshalJSON(data []byte) error {
	_ = json.Unmarshal(data, (*struct{ Node string })(e))
	return nil
}

// index is what a registry says of a package.
type index struct {
	Tags     map[string]string `json:"dist-tags"`
	Versions map[string]json.RawMessage
}

// forHost fills in the processor as npm spells it. A guest has the host's.
func forHost(text string) string { return forArch(text, runtime.GOARCH) }

func forArch(text, goarch string) string {
	return strings.ReplaceAll(text, "{arch}", strings.Replace(goarch, "amd64", "x64", 1))
}

// Resolve finds the release that a version or a tag, such as latest, stands for.
func (r Registry) Resolve(ctx context.Context, p *Profile, version string) (Release, error) {
	name := forHost(p.Package)
	main, err := r.manifest(ctx, name, version)
	if err != nil {
		return Release{}, err
	}
	release := Release{Version: main.Version, Parts: []Part{{name, main.Version, main.Dist.Integrity, "."}}}
	for _, name := range p.Dependencies {
		name = forHost(name)
		if strings.HasPrefix(name, nodePackagePrefix) {
			node, err := r.resolveNode(ctx, name, p, main)
			if err != nil {
				return Release{}, err
			}
			release.Parts = append(release.Parts, node)
			continue
		}
		folder, version := "node_modules/"+name, cmp.Or(main.Dependencies[name], main.OptionalDependencies[name])
		if version == "" {
			continue // The maker has none for this processor. That matters only if the program is then missing.
		}
		if alias, ok := strings.CutPrefix(version, "npm:"); ok {
			at := max(strings.LastIndexByte(alias, '@'), 0)
			name, version = alias[:at], strings.TrimPrefix(alias[at:], "@")
		}
		// The least version of a range is one that satisfies it.
		dependency, err := r.manifest(ctx, name, strings.TrimLeft(version, "^~="))
		if err != nil {
			return Release{}, err
		}
		release.Parts = append(release.Parts, Part{name, dependency.Version, dependency.Dist.Integrity, folder})
	}
	return release, nil
}

func (r Registry) manifest(ctx context.Context, name, version string) (manifest, error) {
	listed, err := r.index(ctx, name)
	if err != nil {
		return manifest{}, err
	}
	return listed.manifest(name, version)
}

func (r Registry) index(ctx context.Context, name string) (listed index, err error) {
	if err := r.get(ctx, r.indexOf(name), func(body io.Reader, _ int64) error {
		return json.NewDecoder(io.LimitReader(body, maxIndexBytes)).Decode(&listed)
	}); errors.Is(err, errSignIn) {
		return index{}, problem.New("cannot look up %s: %w", name, err).Hint("Run `npm login` on the host. If ~/.npmrc takes its token from a variable, set that and run `cohort daemon stop`")
	} else if err != nil {
		return index{}, problem.New("cannot look up %s: %w", name, err).Hint("Check the network, and the registry that `npm config get registry` names")
	}
	return listed, nil
}

func (i index) manifest(name, version string) (manifest, error) {
	var found manifest
	if json.Unmarshal(i.Versions[cmp.Or(i.Tags[version], version)], &found) != nil || found.Version == "" {
		return manifest{}, problem.New("the registry has no version %.60q of %s", version, name).Hint("`npm view %s versions` lists them", name)
	}
	return found, nil
}

// get hands read a reply and its length, or -1. A registry that stalls is given up.
func (r Registry) get(ctx context.Context, address string, read func(body io.Reader, length int64) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallLimit, func() { cancel(fmt.Errorf("the registry sent nothing for %s", stallLimit)) })
	defer stall.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return errors.New("the registry's address is not a URL")
	}
	request.Close = true
	request.Header.Set("Accept", "application/vnd.npm.install-v1+json, */*;q=0.8") // The short form of an index.
	response, err := (&http.Client{Transport: r}).Do(request)
	if inner, ok := errors.AsType[*url.Error](err); ok {
		return cmp.Or(context.Cause(ctx), inner.Err) // The URL can hold a token.
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusUnauthorized {
		return fmt.Errorf("the registry answered 401, as %w", errSignIn)
	} else if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the registry answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return read(io.TeeReader(response.Body, counter(func(int) { stall.Reset(stallLimit) })), response.ContentLength)
}

// counter is told the size of each write.
type counter func(n int)

func (c counter) Write(p []byte) (int, error) {
	c(len(p))
	return len(p), nil
}
