package capture

import (
	"errors"
	"net"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
)

// ttl is short, so that a program that caches an address also keeps it in use.
const ttl = 60

// ServeDNS answers queries from the table. No query leaves the sandbox.
func ServeDNS(socket *net.UDPConn, names *Names) {
	query := make([]byte, 4096)
	for {
		n, from, err := socket.ReadFromUDPAddrPort(query)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			continue
		}
		if reply := answer(query[:n], names); reply != nil {
			_, _ = socket.WriteToUDPAddrPort(reply, from) // the program asks again
		}
	}
}

// answer returns nil for bytes that are no query. Every name has one A record and
// no other, so that programs do not try IPv6.
func answer(query []byte, names *Names) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{
		ID: header.ID, Response: true, OpCode: header.OpCode,
		RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
	}}
	question, err := parser.Question()
	if err == nil {
		reply.Questions = []dnsmessage.Question{question}
	}
	name, valid := hostName(question.Name.String())
	switch {
	case header.OpCode != 0:
		reply.RCode = dnsmessage.RCodeNotImplemented
	case err != nil:
		reply.RCode = dnsmessage.RCodeFormatError
	case !valid:
		reply.RCode = dnsmessage.RCodeNameError
	case question.Type == dnsmessage.TypeA && question.Class == dnsmessage.ClassINET:
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class, TTL: ttl},
			Body:   &dnsmessage.AResource{A: names.address(name).As4()},
		}}
	}
	packed, err := reply.Pack()
	if err != nil {
		return nil
	}
	return packed
}

// hostName returns the one spelling of a name, if a host could have it.
func hostName(asked string) (string, bool) {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
	name := strings.TrimSuffix(asked, ".")
	return strings.ToLower(name), name != "" && strings.Trim(name, allowed) == ""
}

func isLocalhost(name string) bool {
	return name == "localhost" || strings.HasSuffix(name, ".localhost")
}
