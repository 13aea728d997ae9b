package capture

import (
	"errors"
	"fmt"

	"github.com/google/nftables/expr"
)

// RouteToLoopback makes the loopback the way to everywhere, for a sandbox that can
// have no other interface.
func RouteToLoopback() error {
	err := configure(up(loopback), defaultRoute(loopback), ownAddress(loopback, 32))
	// gVisor may take none of that. Its loopback is up, and answers for an address's whole subnet.
	if err != nil {
		if subnetErr := configure(ownAddress(loopback, 0)); subnetErr != nil {
			return errors.Join(err, subnetErr)
		}
	}
	return nil
}

// RedirectLoopback sends TCP for any address but the sandbox's own to a port, with
// nftables or else with legacy iptables.
func RedirectLoopback(port int) error {
	const destination, loopbackNet = 16, 127
	err := filter(uint16(port),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: destination, Len: 4},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: Self.AsSlice()},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte{loopbackNet}},
	)
	if err != nil {
		if legacyErr := redirectLegacy(uint16(port)); legacyErr != nil {
			return fmt.Errorf("nftables: %w; iptables: %w", err, legacyErr)
		}
	}
	return nil
}
