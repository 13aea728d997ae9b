package capture

import (
	"encoding/binary"
	"fmt"
	"net"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// ServeForwarded does for containers on a bridge what Redirect does for the
// sandbox's own programs, for as long as the process lives. It installs:
//
//	table ip cohort_forward {
//		chain capture { type nat hook prerouting priority dstnat + 1; fib daddr oif DUMMY meta l4proto tcp redirect to :PORT }
//		chain refuse { type filter hook forward priority filter; oif DUMMY reject }
//	}
func ServeForwarded(dummy string, names *Names, dial Dial) error {
	out, err := net.InterfaceByName(dummy)
	if err != nil {
		return err
	}
	// Such a connection is redirected to its bridge's address, whatever that is.
	listener, err := listen("0.0.0.0", 0)
	if err != nil {
		return err
	}
	if err := filterForwarded(uint32(out.Index), uint16(listener.Addr().(*net.TCPAddr).Port)); err != nil {
		listener.Close()
		return fmt.Errorf("cannot set up nftables for containers: %w", err)
	}
	go ServeRedirected(listener, names, dial)
	return nil
}

func filterForwarded(dummy uint32, port uint16) error {
	kernel, err := nftables.New()
	if err != nil {
		return err
	}
	table := kernel.AddTable(&nftables.Table{Name: "cohort_forward", Family: nftables.TableFamilyIPv4})
	add := func(chain *nftables.Chain, way expr.Any, action ...expr.Any) {
		chain.Table = table
		isDummy := &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.NativeEndian.AppendUint32(nil, dummy)}
		kernel.AddRule(&nftables.Rule{Table: table, Chain: kernel.AddChain(chain), Exprs: slices.Concat([]expr.Any{way, isDummy}, action)})
	}
	// An engine's own rules, for the ports that it publishes, come first.
	afterEngines := nftables.ChainPriorityRef(*nftables.ChainPriorityNATDest + 1)
	add(&nftables.Chain{Name: "capture", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPrerouting, Priority: afterEngines},
		&expr.Fib{Register: 1, FlagDADDR: true, ResultOIF: true},
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{unix.IPPROTO_TCP}},
		&expr.Immediate{Register: 1, Data: binary.BigEndian.AppendUint16(nil, port)},
		&expr.Redir{RegisterProtoMin: 1})
	const portUnreachable = 3
	add(&nftables.Chain{Name: "refuse", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter},
		&expr.Meta{Key: expr.MetaKeyOIF, Register: 1},
		&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: portUnreachable})
	return kernel.Flush()
}
