package capture

import (
	"context"
	"fmt"
	"net"
	"net/netip"

	"cohort/vm/link"
)

// Start serves DNS, the proxy and redirected connections for as long as the process
// lives. redirect must bring up the interfaces, and send outbound TCP to a port.
func Start(names *Names, dial Dial, lookup Lookup, redirect func(port int) error) error {
	redirected, err := listen("127.0.0.1", 0)
	if err != nil {
		return err
	}
	if err := redirect(redirected.Addr().(*net.TCPAddr).Port); err != nil {
		return err
	}
	proxy, err := listen("127.0.0.1", link.ProxyPort)
	if err != nil {
		return err
	}
	dnsUDP, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(Self, 53)))
	if err != nil {
		return err
	}
	dnsTCP, err := listen(Self.String(), 53)
	if err != nil {
		return err
	}
	go ServeRedirected(redirected, names, dial)
	go ServeProxy(proxy, names.byNameOnly(dial))
	dns := resolver{names, lookup}
	go dns.serveUDP(dnsUDP)
	go dns.serveTCP(dnsTCP)
	return nil
}

// listen is plain TCP within the sandbox, where keep-alives would only wake an idle machine.
func listen(address string, port int) (*net.TCPListener, error) {
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp4", fmt.Sprint(address, ":", port))
	if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
}
