package preset

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/html"

	"cohort/vm/problem"
)

const (
	probeTimeout  = 15 * time.Second
	maxProbeBytes = 4 << 20
	maxRedirects  = 5
)

// A probe asks one index where a well-known package is. It calls no other
// server: it only notes where links and redirects lead.
type probe struct {
	index   *url.URL
	client  http.Client
	folders []string
}

func probeIndex(ctx context.Context, index *url.URL, ask func(context.Context, *probe) error) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	p := &probe{index: index}
	p.client.Transport = &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	p.client.CheckRedirect = func(next *http.Request, before []*http.Request) error {
		p.note(next.URL)
		if next.URL.Host != index.Host || len(before) > maxRedirects {
			return http.ErrUseLastResponse
		}
		return nil
	}
	err := ask(ctx, p)
	if err == nil && index.User != nil {
		err = p.needsSignIn()
	}
	return p.folders, err
}

// note records the top folder of a file: other packages are not beside it, and
// the rest of a storage service's host belongs to strangers.
func (p *probe) note(file *url.URL) {
	folder := url.URL{Scheme: file.Scheme, Host: file.Host}
	if top, _, nested := strings.Cut(strings.TrimPrefix(file.Path, "/"), "/"); nested {
		folder.Path = "/" + top
	}
	if file.Host != p.index.Host || !strings.HasPrefix(file.Path, strings.TrimRight(p.index.Path, "/")+"/") {
		p.folders = append(p.folders, folder.String())
	}
}

// fetch returns a page and its final URL. The page is empty if the index lacks
// it or sends the client elsewhere.
func (p *probe) fetch(ctx context.Context, method string, page *url.URL) ([]byte, *url.URL, error) {
	request, err := http.NewRequestWithContext(ctx, method, page.String(), nil)
	if err != nil {
		return nil, nil, p.unreachable(err)
	}
	response, err := p.client.Do(request)
	if err != nil {
		return nil, nil, p.unreachable(err)
	}
	defer response.Body.Close()
	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized:
		return nil, nil, p.needsSignIn()
	case status >= http.StatusInternalServerError && method == http.MethodGet:
		return nil, nil, p.unreachable(fmt.Errorf("it answered %d", status))
	case status != http.StatusOK:
		return nil, page, nil
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxProbeBytes))
	if err != nil {
		return nil, nil, p.unreachable(err)
	}
	return body, response.Request.URL, nil
}

// follow notes a link on page, and where the index redirects it.
func (p *probe) follow(ctx context.Context, page *url.URL, link string) error {
	file, err := page.Parse(link)
	if err != nil {
		return p.unreachable(errors.New("its link is not a URL"))
	}
	p.note(file)
	if file.Host != p.index.Host {
		return nil
	}
	file.User = p.index.User
	_, _, err = p.fetch(ctx, http.MethodHead, file)
	return err
}

func (p *probe) unreachable(err error) error {
	if inner, ok := errors.AsType[*url.Error](err); ok {
		err = inner.Err // the URL can hold a token
	}
	return problem.New("cannot ask %s where its downloads are: %w", p.index.Host, err).Hint(retryAdvice)
}

func (p *probe) needsSignIn() error {
	return problem.New("%s wants a sign-in, and the host's does not enter the sandbox", p.index.Host).Hint("Add a [[credential]] for %s", p.index.Hostname())
}

func npmDownloads(ctx context.Context, p *probe) error {
	body, page, err := p.fetch(ctx, http.MethodGet, p.index.JoinPath("ms"))
	if err != nil || len(body) == 0 {
		return err
	}
	var packument struct {
		Versions map[string]struct{ Dist struct{ Tarball string } }
	}
	if json.Unmarshal(body, &packument) != nil || len(packument.Versions) == 0 {
		return p.unreachable(errors.New("its answer is not an npm registry's"))
	}
	version := slices.Max(slices.Collect(maps.Keys(packument.Versions)))
	return p.follow(ctx, page, packument.Versions[version].Dist.Tarball)
}

func pipDownloads(ctx context.Context, p *probe) error {
	body, page, err := p.fetch(ctx, http.MethodGet, p.index.JoinPath("pip/"))
	if err != nil || len(body) == 0 {
		return err
	}
	if path.Base(p.index.Path) == "simple" { // Poetry reads the JSON API, which lies beside such an index.
		p.folders = append(p.folders, p.index.JoinPath("../pypi").String())
	}
	tokens := html.NewTokenizer(bytes.NewReader(body))
	for tokens.Next() != html.ErrorToken {
		for _, attribute := range tokens.Token().Attr {
			if attribute.Key == "href" && (strings.Contains(attribute.Val, ".whl") || strings.Contains(attribute.Val, ".tar.gz")) {
				return p.follow(ctx, page, attribute.Val)
			}
		}
	}
	return p.unreachable(errors.New("its answer is not a Python index's"))
}

// A proxy serves small modules itself, and redirects only for large ones.
const largeGoModule = "golang.org/toolchain/@v/v0.0.1-go1.26.0.linux-amd64.zip"

func goDownloads(ctx context.Context, p *probe) error {
	_, _, err := p.fetch(ctx, http.MethodHead, p.index.JoinPath(largeGoModule))
	return err
}

func cargoDownloads(ctx context.Context, p *probe) error {
	body, page, err := p.fetch(ctx, http.MethodGet, p.index.JoinPath("config.json"))
	if err != nil || len(body) == 0 {
		return err
	}
	var config struct{ DL string }
	if json.Unmarshal(body, &config) != nil || config.DL == "" {
		return p.unreachable(errors.New("its answer is not a Cargo index's"))
	}
	// dl is a folder, or a template whose folder ends before the first {marker}.
	folder, _, isTemplate := strings.Cut(config.DL, "{")
	if isTemplate {
		folder = folder[:strings.LastIndexByte(folder, '/')+1]
	}
	downloads, err := page.Parse(strings.TrimRight(folder, "/") + "/")
	if err != nil {
		return p.unreachable(errors.New("its link is not a URL"))
	}
	p.note(downloads)
	return nil
}
