package files

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"hash/fnv"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// A Stamp changes whenever its file does, except within one tick of the clock.
type Stamp struct {
	size, modified, changed int64
	inode                   uint64
}

// coarsestTick is how far apart two writes can be and still leave one stamp.
const coarsestTick = 2 * time.Second

// hashed is a version, which holds for as long as the file keeps its stamp.
type hashed struct {
	stamp   Stamp
	version Version
}

// hashes spares the reading of files that have not changed. It is safe for concurrent use.
type hashes struct {
	mu    sync.Mutex
	known map[uint64]hashed // by keyOf
	// unsaved is what it would cost to read the files again that were added since the last save, in bytes.
	unsaved int64
}

// keyOf keeps names out of the saved file. Two with one key still differ in their stamps.
func keyOf(name string) uint64 {
	key := fnv.New64a()
	key.Write([]byte(name))
	return key.Sum64()
}

func (h *hashes) get(name string, stamp Stamp) (Version, bool) {
	key := keyOf(name)
	h.mu.Lock()
	defer h.mu.Unlock()
	known, ok := h.known[key]
	return known.version, ok && known.stamp == stamp
}

// add notes a version that the file had at a moment after its stamp's tick had ended.
func (h *hashes) add(name string, stamp Stamp, version Version) {
	const costOfOpening = 16 << 10
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.known == nil {
		h.known = map[uint64]hashed{}
	}
	h.known[keyOf(name)] = hashed{stamp, version}
	h.unsaved += version.Size + costOfOpening
}

// addIfSettled is add for a file whose reading began at a time.
func (h *hashes) addIfSettled(name string, stamp Stamp, version Version, began time.Time) {
	if began.Sub(time.Unix(0, stamp.changed)) > coarsestTick {
		h.add(name, stamp, version)
	}
}

func (h *hashes) forget(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.known, keyOf(name))
}

// identify is Folder.Identify for a file that open opens.
func (h *hashes) identify(name string, info fs.FileInfo, open Opener) Version {
	kind, stamp := KindOf(info.Mode()), StampOf(info)
	if kind == Absent {
		return Version{}
	}
	if version, ok := h.get(name, stamp); ok && version.Kind == kind {
		return version
	}
	began := time.Now()
	content, err := open(name)
	if err != nil {
		return Version{Kind: Unknown}
	}
	defer content.Close()
	version, err := Measure(kind, io.LimitReader(content, info.Size()+1))
	if file, ok := content.(*os.File); ok && err == nil {
		info, err = file.Stat()
	}
	if err != nil || StampOf(info) != stamp {
		return Version{Kind: Unknown}
	}
	h.addIfSettled(name, stamp, version, began)
	return version
}

// The saved file has a header, records, and a CRC-32 of both. A record is six numbers, a kind and a hash.
const recordSize = 6*8 + 1 + len(Version{}.Hash)

// savedHeader names this boot of the kernel, or is empty. After a power cut a file may have
// new content under its old stamp, or the other way round, so no hash outlasts the boot.
func savedHeader() string {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil || len(boot) == 0 {
		return ""
	}
	return "cohort hashes 1 " + string(boot)
}

// save writes what is known of the files, if enough is new. A failure only costs their reading.
func (h *hashes) save(file string, files iter.Seq2[string, Version]) {
	const worthSaving = 16 << 20
	h.mu.Lock()
	defer h.mu.Unlock()
	if file == "" || h.unsaved < worthSaving {
		return
	}
	h.unsaved = 0
	header := savedHeader()
	if header == "" {
		return
	}
	data := append(make([]byte, 0, len(header)+len(h.known)*recordSize+crc32.Size), header...)
	for name := range files {
		key := keyOf(name)
		if k, ok := h.known[key]; ok {
			for _, n := range []uint64{key, uint64(k.stamp.size), uint64(k.stamp.modified), uint64(k.stamp.changed), k.stamp.inode, uint64(k.version.Size)} {
				data = binary.LittleEndian.AppendUint64(data, n)
			}
			data = append(append(data, byte(k.version.Kind)), k.version.Hash[:]...)
		}
	}
	temp, err := os.CreateTemp(filepath.Dir(file), tempPrefix)
	if err != nil {
		return
	}
	_, err = temp.Write(withChecksum(data))
	if errors.Join(err, temp.Close()) != nil || os.Rename(temp.Name(), file) != nil {
		_ = os.Remove(temp.Name())
	}
}

func withChecksum(data []byte) []byte {
	return binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

// load takes what save wrote, unless it is damaged or from another boot.
func (h *hashes) load(file string) {
	data, header := readSaved(file), savedHeader()
	end := len(data) - crc32.Size
	if header == "" || end < len(header) || string(data[:len(header)]) != header ||
		crc32.ChecksumIEEE(data[:end]) != binary.LittleEndian.Uint32(data[end:]) {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.known = make(map[uint64]hashed, end/recordSize)
	for record := data[len(header):end]; len(record) >= recordSize; record = record[recordSize:] {
		number := func(i int) int64 { return int64(binary.LittleEndian.Uint64(record[8*i:])) }
		h.known[uint64(number(0))] = hashed{
			Stamp{number(1), number(2), number(3), uint64(number(4))},
			Version{Kind(record[6*8]), number(5), [len(Version{}.Hash)]byte(record[6*8+1:])},
		}
	}
}

// readSaved returns nil for whatever a program may have put in the file's place.
func readSaved(file string) []byte {
	saved, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil
	}
	defer saved.Close()
	info, err := saved.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > int64(maxFiles*recordSize) {
		return nil
	}
	data := make([]byte, info.Size())
	if _, err := io.ReadFull(saved, data); err != nil {
		return nil
	}
	return data
}
