// Package apt downloads Debian packages for a root, on a host that has no apt.
// The root says where from, and whose signature counts. Each package is checked
// against an index, and each index against its signed release.
//
// An Archive belongs to one goroutine, and starts none.
package apt

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ulikunitz/xz"

	"cohort/vm/problem"
)

const (
	sourcesDir     = "/etc/apt/sources.list.d"
	defaultKeyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
	maxRelease     = 4 << 20
)

// Root is the system that the packages are for.
type Root interface {
	List(dir string) []string
	// ReadFile returns nothing for a file that is missing.
	ReadFile(name string) ([]byte, error)
}

// Archive is the newest version of each package in a root's sources.
type Archive struct {
	// Mirrors holds the URL of each source, ending in a slash.
	Mirrors []string

	arch      string
	packages  map[string]Package
	installed map[string]bool // real and provided names
}

// Open reads the indexes for arch, as Debian spells it.
func Open(ctx context.Context, root Root, arch string) (*Archive, error) {
	status, err := root.ReadFile("/var/lib/dpkg/status")
	if err != nil {
		return nil, err
	}
	a := &Archive{arch: arch, packages: map[string]Package{}, installed: installedNames(status)}
	for _, name := range root.List(sourcesDir) {
		if path.Ext(name) != ".sources" {
			continue
		}
		text, err := root.ReadFile(path.Join(sourcesDir, name))
		if err != nil {
			return nil, err
		}
		for source := range paragraphs(text) {
			if err := a.addSource(ctx, root, source); err != nil {
				return nil, err
			}
		}
	}
	if len(a.Mirrors) == 0 {
		return nil, errors.New("it has no apt source in " + sourcesDir)
	}
	return a, nil
}

func (a *Archive) addSource(ctx context.Context, root Root, source paragraph) error {
	uris := source.words("URIs")
	if len(uris) == 0 || !slices.Contains(source.words("Types"), "deb") || source.field("Enabled") == "no" {
		return nil
	}
	keyring, err := root.ReadFile(cmp.Or(source.field("Signed-By"), defaultKeyring))
	if err != nil {
		return err
	}
	keys, err := openpgp.ReadKeyRing(bytes.NewReader(keyring))
	if err != nil {
		return fmt.Errorf("cannot read apt's keys: %w", err)
	}
	mirror := strings.TrimSuffix(uris[0], "/") + "/"
	a.Mirrors = append(a.Mirrors, mirror)
	for _, suite := range source.words("Suites") {
		dist := mirror + "dists/" + suite + "/"
		signed, err := download(ctx, dist+"InRelease", maxRelease)
		if err != nil {
			return err
		}
		release, err := verify(signed, keys, suite)
		if err != nil {
			return fmt.Errorf("%sInRelease cannot be trusted: %w", dist, err)
		}
		for _, component := range source.words("Components") {
			if err := a.addIndex(ctx, mirror, dist, release, component+"/binary-"+a.arch+"/Packages.xz"); err != nil {
				return err
			}
		}
	}
	return nil
}

// verify returns a release that one of keys signed, for this suite and for today.
func verify(signed []byte, keys openpgp.KeyRing, suite string) (paragraph, error) {
	block, _ := clearsign.Decode(signed)
	if block == nil {
		return "", errors.New("it is not signed")
	}
	if _, err := block.VerifySignature(keys, nil); err != nil {
		return "", err
	}
	release := paragraph(block.Plaintext)
	if release.field("Codename") != suite && release.field("Suite") != suite {
		return "", errors.New("it is that of another suite")
	}
	if until := release.field("Valid-Until"); until != "" {
		if end, err := time.Parse(time.RFC1123, until); err != nil || end.Before(time.Now()) {
			return "", problem.New("it was valid until %s", until).Hint("Check this host's clock")
		}
	}
	return release, nil
}

func (a *Archive) addIndex(ctx context.Context, mirror, dist string, release paragraph, name string) error {
	for entry := range slices.Chunk(release.words("SHA256"), 3) {
		if len(entry) < 3 || entry[2] != name {
			continue
		}
		packed, err := fetch(ctx, dist+name, entry[1], entry[0])
		if err != nil {
			return err
		}
		plain, err := xz.NewReader(bytes.NewReader(packed))
		if err != nil {
			return err
		}
		index, err := io.ReadAll(plain)
		for record := range paragraphs(index) {
			a.offer(Package{Name: record.field("Package"), mirror: mirror, record: record})
		}
		return err
	}
	return fmt.Errorf("%s has no %s", dist, name)
}

// fetch downloads a file of which a signed list gives the size and the hash.
func fetch(ctx context.Context, url, size, hash string) ([]byte, error) {
	limit, err := strconv.ParseInt(size, 10, 64)
	if err != nil {
		return nil, fmt.Errorf("%s has no size: %w", url, err)
	}
	data, err := download(ctx, url, limit)
	if err != nil {
		return nil, err
	}
	if fmt.Sprintf("%x", sha256.Sum256(data)) != hash {
		return nil, problem.New("%s does not match the signed index", url).Hint("The mirror may be in the middle of an update. Try again later")
	}
	return data, nil
}

func download(ctx context.Context, url string, limit int64) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, problem.New("%w", err).Hint("Check the network and try again. Behind a proxy, set http_proxy")
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, response.Status)
	}
	return io.ReadAll(io.LimitReader(response.Body, limit))
}
