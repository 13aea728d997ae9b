package imagebuild

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"cohort/session/dockerfile"
	"cohort/vm/guest/buildstep"
	"cohort/vm/guest/trust"
	"cohort/vm/link"
	"cohort/vm/pipe"
)

// download adds the file at an ADD's address to archive.
func (b *build) download(ctx context.Context, s *stage, c dockerfile.Copy, archive *tar.Writer) error {
	client, err := s.client(ctx)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.URL, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the answer was %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	file, err := b.scratchFile() // An archive needs the size first.
	if err != nil {
		return err
	}
	defer file.Close()
	sum := sha256.New()
	size, err := io.Copy(&pipe.Limit{To: io.MultiWriter(file, sum), Left: b.op.Sandbox.Settings().Resources.DiskBytes}, response.Body)
	if err != nil {
		return err
	} else if got := fmt.Sprintf("sha256:%x", sum.Sum(nil)); c.Checksum != "" && c.Checksum != got {
		return fmt.Errorf("its checksum is %s", got)
	}
	name := cmp.Or(strings.Trim(path.Base(request.URL.Path), "/."), "download")
	return addFile(archive, &tar.Header{Name: name, Mode: 0o600, Size: size, ModTime: time.Now()}, io.NewSectionReader(file, 0, size))
}

// client's only way out is the proxy inside the sandbox, so its requests are the sandbox's own.
func (s *stage) client(ctx context.Context) (*http.Client, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	own := pipe.Head{Keep: 1 << 20}
	if err := s.do(ctx, buildstep.Step{Pack: &buildstep.Pack{Root: "/", Sources: []string{trust.CAFile}}}, nil, &own); err != nil {
		return nil, err
	} else if _, text, _ := strings.Cut(own.String(), "-----BEGIN"); !roots.AppendCertsFromPEM([]byte("-----BEGIN" + text)) {
		return nil, errors.New("the sandbox has lost its CA")
	}
	return &http.Client{Transport: &http.Transport{
		Proxy:           http.ProxyURL(&url.URL{Scheme: "http", Host: "sandbox"}),
		DialContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return s.link.DialPort(ctx, link.ProxyPort) },
		TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true, DisableCompression: true,
	}}, nil
}
