package capture

import (
	"container/list"
	"encoding/binary"
	"hash/fnv"
	"net/netip"
	"sync"

	"cohort/vm/link"
)

// Self is the sandbox's own address, where its resolver listens. It is set aside for
// benchmarks (RFC 2544), so guards against request forgery refuse it, as they should.
var Self = netip.MustParseAddr("198.18.0.1")

const (
	// Made-up addresses lie in 28.198.0.0/15. They must look public, because those guards
	// refuse every range in IANA's special-purpose registry. 28.0.0.0/8 is a legacy
	// block of the US military with no known public service, which is why proxies
	// that make up addresses use it too. A name that really leads there still
	// works, since the host resolves it, and so does an address that no name has taken.
	firstSlot = 28<<24 | 198<<16 | 1<<8
	slots     = 1<<17 - 1<<8 - 1
	// maxNames leaves half the slots empty. Searches stay short, and the address
	// of a forgotten name is not handed to the next one.
	maxNames = slots / 2
)

// Names gives each host name a made-up address. It comes from a hash of the name,
// so it is the same after a reboot unless two collide. When the table is full, the
// name that has gone longest without a lookup or a connection is forgotten.
type Names struct {
	mu     sync.Mutex
	own    string
	byName map[string]*list.Element
	byAddr map[netip.Addr]*list.Element
	recent list.List // of entry, most recently used first
}

type entry struct {
	name string
	addr netip.Addr
}

// NewNames returns an empty table.
func NewNames() *Names {
	return &Names{byName: map[string]*list.Element{}, byAddr: map[netip.Addr]*list.Element{}}
}

// SetHostname sets the name, in lower case, that means the sandbox itself.
func (n *Names) SetHostname(name string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.own = name
}

func (n *Names) isOwn(name string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return name == n.own || isLocalhost(name)
}

// address takes a name in lower case with no final dot.
func (n *Names) address(name string) netip.Addr {
	if n.isOwn(name) {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if known := n.byName[name]; known != nil {
		n.recent.MoveToFront(known)
		return known.Value.(entry).addr
	}
	hash := fnv.New32a()
	hash.Write([]byte(name))
	slot := hash.Sum32() % slots
	for n.byAddr[slotAddr(slot)] != nil {
		slot = (slot + 1) % slots
	}
	added := entry{name, slotAddr(slot)}
	element := n.recent.PushFront(added)
	n.byName[name], n.byAddr[added.addr] = element, element
	if n.recent.Len() > maxNames {
		oldest := n.recent.Remove(n.recent.Back()).(entry)
		delete(n.byName, oldest.name)
		delete(n.byAddr, oldest.addr)
	}
	return added.addr
}

func slotAddr(slot uint32) netip.Addr {
	var b [4]byte
	binary.BigEndian.PutUint32(b[:], firstSlot+slot)
	return netip.AddrFrom4(b)
}

// host returns what a program means by addr: a name, or else the address itself.
func (n *Names) host(addr netip.Addr) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	known := n.byAddr[addr]
	if known == nil {
		return addr.String()
	}
	n.recent.MoveToFront(known)
	return known.Value.(entry).name
}

// byNameOnly returns a dial that turns a made-up address back into its name. A
// program that has checked an address may hand the proxy that, and not the name.
func (n *Names) byNameOnly(dial Dial) Dial {
	return func(host string, port int) (*link.Conn, error) {
		if addr, err := netip.ParseAddr(host); err == nil {
			host = n.host(addr.Unmap())
		}
		return dial(host, port)
	}
}
