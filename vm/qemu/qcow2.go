package qemu

import (
	"encoding/binary"
	"io"
	"os"
	"slices"
)

// qcow2Header starts an image of version 3, as QEMU's docs/interop/qcow2 lays it out.
type qcow2Header struct {
	Magic, Version        uint32
	BackingNameAt         uint64
	BackingNameLength     uint32
	ClusterBits           uint32
	DiskBytes             uint64
	Encryption, L1Entries uint32
	L1At, RefcountTableAt uint64
	RefcountClusters      uint32
	Snapshots             uint32
	SnapshotsAt           uint64
	Features              [3]uint64
	RefcountOrder, Length uint32
}

// WriteOverlay implements vmm.Chainer. The image has no data, and names no other file.
// Writing it here spares every host qemu-img, and every fork one more process.
func (*driver) WriteOverlay(file *os.File, diskBytes int64) (int64, error) {
	const (
		clusterBits = 16
		cluster     = 1 << clusterBits
		perL1Entry  = cluster / 8 * cluster
		// The header, the refcount table and its first block have a cluster each. The L1 table follows, all zeros.
		tableAt, blockAt, l1At = 1 * cluster, 2 * cluster, 3 * cluster
	)
	entries := (diskBytes + perL1Entry - 1) / perL1Entry
	length := l1At + (entries*8+cluster-1)/cluster*cluster
	header := qcow2Header{
		Magic: 0x514649fb, Version: 3, ClusterBits: clusterBits, DiskBytes: uint64(diskBytes), L1Entries: uint32(entries),
		L1At: l1At, RefcountTableAt: tableAt, RefcountClusters: 1, RefcountOrder: 4,
	}
	header.Length = uint32(binary.Size(header))
	for at, part := range map[int64]any{0: header, tableAt: uint64(blockAt), blockAt: slices.Repeat([]uint16{1}, int(length/cluster))} {
		if err := binary.Write(io.NewOffsetWriter(file, at), binary.BigEndian, part); err != nil {
			return 0, err
		}
	}
	return length, file.Truncate(length)
}
