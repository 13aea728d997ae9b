package capture

import (
	"encoding/binary"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel's struct ipt_replace, which is followed by the table's entries.
type iptReplace struct {
	Name                      [32]byte
	Hooks, Entries, Size      uint32
	FirstOfHook, PolicyOfHook [5]uint32
	OldEntries                uint32
	OldCounters               uint64
}

// The kernel's struct ipt_entry and the head of its target, whose data follows.
type iptEntry struct {
	_, Destination, _, DestinationMask [4]byte
	_                                  [64]byte
	Protocol                           uint16
	_                                  [6]byte
	TargetAt, Size                     uint16
	_                                  [20]byte

	TargetSize uint16
	Target     [30]byte
}

func (e iptEntry) with(target string, data []byte) []byte {
	const targetAt = 112
	data = append(data, make([]byte, -len(data)&7)...)
	copy(e.Target[:], target)
	e.TargetAt, e.Size = targetAt, uint16(binary.Size(e)+len(data))
	e.TargetSize = e.Size - targetAt
	entry, _ := binary.Append(nil, binary.NativeEndian, e) // its size is fixed
	return append(entry, data...)
}

// redirectLegacy replaces the nat table with what iptables would write as:
//
//	-A OUTPUT -d 127.0.0.0/8 -j ACCEPT
//	-A OUTPUT -d SELF -j ACCEPT
//	-A OUTPUT -p tcp -j REDIRECT --to-ports PORT
func redirectLegacy(port uint16) error {
	const verdictAccept, portsGiven = 0xfffffffe, 2
	native := binary.NativeEndian
	accept := func(e iptEntry) []byte { return e.with("", native.AppendUint32(nil, verdictAccept)) }
	// One range, with no addresses and one port.
	to := append(native.AppendUint32(native.AppendUint32(nil, 1), portsGiven), make([]byte, 8)...)
	to = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(to, port), port)
	rules := map[int][][]byte{unix.NF_INET_LOCAL_OUT: {
		accept(iptEntry{Destination: [4]byte{127}, DestinationMask: [4]byte{255}}),
		accept(iptEntry{Destination: Self.As4(), DestinationMask: [4]byte{255, 255, 255, 255}}),
		iptEntry{Protocol: unix.IPPROTO_TCP}.with("REDIRECT", to),
	}}

	// An untouched table has each hook's policy, and an entry that ends it.
	hooks := []int{unix.NF_INET_PRE_ROUTING, unix.NF_INET_LOCAL_IN, unix.NF_INET_LOCAL_OUT, unix.NF_INET_POST_ROUTING}
	table := iptReplace{Name: [32]byte{'n', 'a', 't'}, Entries: uint32(len(hooks) + 1), OldEntries: uint32(len(hooks) + 1)}
	var entries []byte
	for _, hook := range hooks {
		table.Hooks |= 1 << hook
		table.Entries += uint32(len(rules[hook]))
		table.FirstOfHook[hook] = uint32(len(entries))
		entries = append(entries, slices.Concat(rules[hook]...)...)
		table.PolicyOfHook[hook] = uint32(len(entries))
		entries = append(entries, accept(iptEntry{})...)
	}
	entries = append(entries, iptEntry{}.with("ERROR", append([]byte("ERROR"), make([]byte, 25)...))...)
	table.Size = uint32(len(entries))

	counters := make([]uint64, 2*table.OldEntries)
	var pinner runtime.Pinner
	pinner.Pin(&counters[0])
	defer pinner.Unpin()
	table.OldCounters = uint64(uintptr(unsafe.Pointer(&counters[0])))
	head, _ := binary.Append(nil, native, table) // its size is fixed

	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(socket)
	const setReplace = 64
	return os.NewSyscallError("setsockopt", unix.SetsockoptString(socket, unix.SOL_IP, setReplace, string(head)+string(entries)))
}
