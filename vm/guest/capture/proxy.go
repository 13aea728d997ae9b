package capture

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strconv"
	"strings"

	"cohort/vm/link"
	"cohort/vm/problem"
)

// maxHead bounds a request's line and headers.
const maxHead = 64 << 10

var errNotProxied = errors.New("this is a proxy: send CONNECT host:port, or a request for a whole http:// URL")

// ServeProxy is an ordinary HTTP proxy. It reads only enough to learn the name and
// port, which keeps net/http and its start-up cost out of the guest.
func ServeProxy(listener *net.TCPListener, dial Dial) {
	serve(listener, func(tcp *net.TCPConn) {
		defer tcp.Close()
		in := bufio.NewReader(io.LimitReader(tcp, maxHead))
		request, err := readProxyRequest(in)
		if err != nil {
			refuse(tcp, "400 Bad Request", err)
			return
		}
		conn, err := dial(request.host, request.port)
		if err != nil {
			refuse(tcp, "502 Bad Gateway", err)
			return
		}
		// Should either write fail, Splice meets the same error and ends both.
		if request.head == nil {
			_, _ = io.WriteString(tcp, "HTTP/1.1 200 OK\r\n\r\n")
		}
		early, _ := in.Peek(in.Buffered())
		_, _ = conn.Write(append(request.head, early...))
		link.Splice(tcp, conn)
	})
}

func refuse(to io.Writer, status string, why error) {
	body := "cohort: " + problem.Text(why) + "\n"
	fmt.Fprintf(to, "HTTP/1.1 %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", status, len(body), body)
}

type proxyRequest struct {
	host string
	port int
	head []byte // what the server is to get in its place; nil for CONNECT
}

func readProxyRequest(in *bufio.Reader) (proxyRequest, error) {
	lines, err := readHead(in)
	if err != nil {
		return proxyRequest{}, err
	}
	words := strings.Split(lines[0], " ")
	if len(words) != 3 {
		return proxyRequest{}, errNotProxied
	}
	method, target, protocol := words[0], words[1], words[2]
	if method == "CONNECT" {
		return parseAuthority(target, "")
	}
	scheme, rest, _ := strings.Cut(target, "://")
	if !strings.EqualFold(scheme, "http") {
		return proxyRequest{}, errNotProxied
	}
	// The path is cut out and not parsed, so that it goes on as it was spelt.
	authority := rest[:strings.IndexAny(rest+"/", "/?")]
	request, err := parseAuthority(authority, "80")
	request.head = originHead(method+" /"+strings.TrimPrefix(rest[len(authority):], "/")+" "+protocol, lines[1:])
	return request, err
}

// readHead returns at least one line.
func readHead(in *bufio.Reader) ([]string, error) {
	var lines []string
	for {
		line, err := in.ReadString('\n')
		if err != nil {
			return nil, fmt.Errorf("the request's headers are cut short, or longer than %d KiB", maxHead>>10)
		}
		if line = strings.TrimRight(line, "\r\n"); line != "" {
			lines = append(lines, line)
		} else if len(lines) > 0 {
			return lines, nil
		}
	}
}

func parseAuthority(authority, defaultPort string) (proxyRequest, error) {
	u, err := url.Parse("//" + authority)
	if err != nil {
		return proxyRequest{}, errNotProxied
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), defaultPort), 10, 16)
	if err != nil || port == 0 || u.Hostname() == "" {
		return proxyRequest{}, errNotProxied
	}
	return proxyRequest{host: u.Hostname(), port: int(port)}, nil
}

// originHead drops what was meant for the proxy. It has the server close after
// one reply, since the program's next request could be for another host.
func originHead(requestLine string, headers []string) []byte {
	head := bytes.NewBufferString(requestLine + "\r\n")
	connection := "close"
	for _, line := range headers {
		name, _, _ := strings.Cut(strings.ToLower(line), ":")
		if name == "upgrade" {
			connection = "Upgrade, close"
		}
		if name != "connection" && name != "keep-alive" && !strings.HasPrefix(name, "proxy-") {
			head.WriteString(line + "\r\n")
		}
	}
	head.WriteString("Connection: " + connection + "\r\n\r\n")
	return head.Bytes()
}
