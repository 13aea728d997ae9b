package capture

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"cohort/vm/link"
)

// ServeRedirected passes on the connections that Redirect sends to listener.
func ServeRedirected(listener *net.TCPListener, names *Names, dial Dial) {
	serve(listener, func(tcp *net.TCPConn) {
		conn, err := dialOriginal(tcp, names, dial)
		if err != nil {
			_ = tcp.SetLinger(0) // makes Close a reset
			_ = tcp.Close()
			return
		}
		link.Splice(tcp, conn)
	})
}

func dialOriginal(tcp *net.TCPConn, names *Names, dial Dial) (*link.Conn, error) {
	target, err := originalDestination(tcp)
	if err != nil {
		return nil, err
	}
	if target.Addr().IsLoopback() {
		return nil, fmt.Errorf("%s stands for no host", target)
	}
	return dial(names.host(target.Addr()), int(target.Port()))
}

func originalDestination(tcp *net.TCPConn) (netip.AddrPort, error) {
	raw, err := tcp.SyscallConn()
	if err != nil {
		return netip.AddrPort{}, err
	}
	// The option is a sockaddr_in. This getter merely has room for one.
	var option *unix.IPv6Mreq
	closed := raw.Control(func(fd uintptr) { option, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST) })
	if err = errors.Join(closed, err); err != nil {
		return netip.AddrPort{}, err
	}
	sockaddr := option.Multiaddr
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(sockaddr[4:])), binary.BigEndian.Uint16(sockaddr[2:])), nil
}

// Redirect brings up the loopback, and makes a dummy interface the way to
// everywhere else. TCP that heads there goes to a port on the loopback, and any
// other packet is refused. IPv6 has no route.
func Redirect(dummy string, port int) error {
	out, err := net.InterfaceByName(dummy)
	if err != nil {
		return err
	}
	index := uint32(out.Index)
	if err := configure(up(loopback), up(index), ownAddress(index, 32), defaultRoute(index)); err != nil {
		return fmt.Errorf("cannot set up the interfaces: %w", err)
	}
	err = filter(uint16(port),
		&expr.Meta{Key: expr.MetaKeyOIF, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.NativeEndian.AppendUint32(nil, index)})
	if err != nil {
		return fmt.Errorf("cannot set up nftables: %w", err)
	}
	return nil
}

// loopback is that interface's index.
const loopback = 1

// A change is one request to the kernel's routing.
type change struct {
	kind       netlink.HeaderType
	message    any
	attributes []netlink.Attribute
}

func up(index uint32) change {
	return change{unix.RTM_NEWLINK, unix.IfInfomsg{Index: int32(index), Flags: unix.IFF_UP, Change: unix.IFF_UP}, nil}
}

func ownAddress(index uint32, bits uint8) change {
	return change{
		unix.RTM_NEWADDR, unix.IfAddrmsg{Family: unix.AF_INET, Prefixlen: bits, Index: index},
		[]netlink.Attribute{{Type: unix.IFA_LOCAL, Data: Self.AsSlice()}},
	}
}

func defaultRoute(index uint32) change {
	return change{
		unix.RTM_NEWROUTE,
		unix.RtMsg{Family: unix.AF_INET, Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_BOOT, Scope: unix.RT_SCOPE_LINK, Type: unix.RTN_UNICAST},
		[]netlink.Attribute{{Type: unix.RTA_OIF, Data: binary.NativeEndian.AppendUint32(nil, index)}},
	}
}

func configure(changes ...change) error {
	kernel, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return err
	}
	defer kernel.Close()
	for _, c := range changes {
		message, err1 := binary.Append(nil, binary.NativeEndian, c.message)
		attributes, err2 := netlink.MarshalAttributes(c.attributes)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		header := netlink.Header{Type: c.kind, Flags: netlink.Request | netlink.Acknowledge | netlink.Create}
		if _, err := kernel.Execute(netlink.Message{Header: header, Data: append(message, attributes...)}); err != nil {
			return err
		}
	}
	return nil
}

// filter installs what nft would write as:
//
//	table ip cohort {
//		chain capture { type nat hook output priority dstnat; OUTBOUND meta l4proto tcp redirect to :PORT }
//		chain refuse { type filter hook output priority filter; OUTBOUND meta l4proto != tcp reject }
//	}
func filter(port uint16, outbound ...expr.Any) error {
	kernel, err := nftables.New()
	if err != nil {
		return err
	}
	table := kernel.AddTable(&nftables.Table{Name: "cohort", Family: nftables.TableFamilyIPv4})
	add := func(chain *nftables.Chain, tcp expr.CmpOp, action ...expr.Any) {
		chain.Table, chain.Hooknum = table, nftables.ChainHookOutput
		kernel.AddRule(&nftables.Rule{Table: table, Chain: kernel.AddChain(chain), Exprs: slices.Concat(outbound, []expr.Any{
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
			&expr.Cmp{Op: tcp, Register: 1, Data: []byte{unix.IPPROTO_TCP}},
		}, action)})
	}
	add(&nftables.Chain{Name: "capture", Type: nftables.ChainTypeNAT, Priority: nftables.ChainPriorityNATDest}, expr.CmpOpEq,
		&expr.Immediate{Register: 1, Data: binary.BigEndian.AppendUint16(nil, port)},
		&expr.Redir{RegisterProtoMin: 1})
	const portUnreachable = 3
	add(&nftables.Chain{Name: "refuse", Type: nftables.ChainTypeFilter, Priority: nftables.ChainPriorityFilter}, expr.CmpOpNeq,
		&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: portUnreachable})
	return kernel.Flush()
}
