package image

import (
	"archive/zip"
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"cohort/vm/problem"
)

// bootModules are the modules that the guest loads before it has a root, or
// that it needs whatever root it gets. Their dependencies are added, and those
// built into the kernel are left out. Each one costs time at every cold boot.
// Editing the list rebuilds no image.
var bootModules = []string{
	// Devices.
	"virtio_mmio", "virtio_blk", "virtio_console", "virtio_balloon", "vmw_vsock_virtio_transport",
	// The root. ext4 asks for its checksum by name, so no dependency lists it.
	"crc32c_generic", "ext4", "overlay",
	// Capturing outbound connections.
	"dummy", "nf_conntrack", "nf_tables", "nft_chain_nat", "nft_redir", "nft_reject_ipv4", "nft_fib_ipv4",
}

// WriteInitramfs writes an uncompressed initramfs for the image's kernel. /init
// is the executable at guest, and /modules/NNN-name.ko are the boot modules in
// the order in which they load. The same inputs give the same bytes.
func (i Image) WriteInitramfs(w io.Writer, guest string) error {
	program, err := os.ReadFile(guest)
	if err != nil {
		return problem.New("cannot read the guest program: %w", err).Hint("Install cohort-guest beside cohort; `make build` writes both")
	}
	modules, err := zip.OpenReader(i.Modules)
	if err != nil {
		return fmt.Errorf("cannot read the image's kernel modules: %w", err)
	}
	defer modules.Close()
	order, err := loadOrder(modules, bootModules)
	if err != nil {
		return err
	}

	archive := cpioWriter{w: bufio.NewWriter(w)}
	archive.add(cpioEntry{name: "dev", mode: cpioDir | 0o755})
	archive.add(cpioEntry{name: "dev/console", mode: cpioCharDevice | 0o600, major: 5, minor: 1})
	archive.add(cpioEntry{name: "init", mode: cpioFile | 0o755, data: program})
	archive.add(cpioEntry{name: "modules", mode: cpioDir | 0o755})
	for n, name := range order {
		data, err := fs.ReadFile(modules, name)
		if err != nil {
			return fmt.Errorf("cannot read the image's kernel modules: %w", err)
		}
		archive.add(cpioEntry{name: fmt.Sprintf("modules/%03d-%s.ko", n, moduleName(name)), mode: cpioFile | 0o644, data: unsigned(data)})
	}
	return archive.close()
}

// loadOrder returns the paths of the wanted modules and of what they depend on,
// each after its dependencies. modules is a folder that depmod has indexed.
func loadOrder(modules fs.FS, wanted []string) ([]string, error) {
	dep, err := fs.ReadFile(modules, "modules.dep")
	if err != nil {
		return nil, err
	}
	builtin, err := fs.ReadFile(modules, "modules.builtin")
	if err != nil {
		return nil, err
	}
	// A line of modules.dep is a module and all that it needs, last loaded first.
	needs := map[string][]string{}
	for line := range strings.Lines(string(dep)) {
		if paths := strings.Fields(strings.Replace(line, ":", " ", 1)); len(paths) > 0 {
			needs[moduleName(paths[0])] = paths
		}
	}
	for name := range strings.FieldsSeq(string(builtin)) {
		needs[moduleName(name)] = nil
	}

	var order []string
	for _, name := range wanted {
		paths, known := needs[name]
		if !known {
			return nil, fmt.Errorf("the image's kernel has no module %s", name)
		}
		for _, p := range slices.Backward(paths) {
			if !slices.Contains(order, p) {
				order = append(order, p)
			}
		}
	}
	return order, nil
}

// moduleName is the kernel's name for the module at a path.
func moduleName(file string) string {
	return strings.ReplaceAll(strings.TrimSuffix(path.Base(file), ".ko"), "-", "_")
}

// unsigned drops a module's signature, which under emulation takes longer to
// check than most modules take to load. It guards nothing here: apt has checked
// the package, and the guest's root may load any module. The kernel notes a taint.
func unsigned(module []byte) []byte {
	// The signature is followed by 12 bytes that end in its length, and by a mark.
	const infoSize = 12
	rest, signed := bytes.CutSuffix(module, []byte("~Module signature appended~\n"))
	if !signed || len(rest) < infoSize {
		return module
	}
	length := int(binary.BigEndian.Uint32(rest[len(rest)-4:]))
	return rest[:max(0, len(rest)-infoSize-length)]
}

// File types in a cpio header's mode.
const (
	cpioCharDevice = 0o020000
	cpioDir        = 0o040000
	cpioFile       = 0o100000
)

type cpioEntry struct {
	name         string
	mode         int
	major, minor int
	data         []byte
}

// cpioWriter writes the "newc" format, the only one that the kernel unpacks.
// Everything belongs to root and dates from 1970. close returns the first error.
type cpioWriter struct {
	w      *bufio.Writer
	inodes int
}

func (c *cpioWriter) add(e cpioEntry) {
	c.inodes++
	header := "070701"
	// Inode, mode, uid, gid, links, mtime, size, device, special device, name's size, checksum.
	for _, field := range []int{c.inodes, e.mode, 0, 0, 1, 0, len(e.data), 0, 0, e.major, e.minor, len(e.name) + 1, 0} {
		header += fmt.Sprintf("%08x", field)
	}
	c.padded([]byte(header + e.name + "\x00"))
	c.padded(e.data)
}

func (c *cpioWriter) padded(data []byte) {
	_, _ = c.w.Write(data) // a bufio.Writer keeps its first error for Flush
	_, _ = c.w.Write(make([]byte, -len(data)&3))
}

func (c *cpioWriter) close() error {
	c.add(cpioEntry{name: "TRAILER!!!"})
	return c.w.Flush()
}
