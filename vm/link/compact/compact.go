// Package compact keeps old terminal output in less memory, on both sides of the link.
// It compresses only once the output has paused, so a flood pays nothing for it.
//
// A Schedule's timer starts the work, and the work of all Schedules takes turns.
package compact

import (
	"bytes"
	"compress/flate"
	"io"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// minGrowth is how much new output is worth a compressor, which takes a megabyte.
	minGrowth = 256 << 10
	// Output has paused once pauseTime passes without step bytes more. A spinner never stops.
	step      = 32 << 10
	pauseTime = 2 * time.Second
	// releaseAfter lets the other terminals finish, so that one collection serves them all.
	releaseAfter = 500 * time.Millisecond
)

// A Packer compresses blocks. The zero value is ready.
type Packer struct {
	deflate *flate.Writer
	out     bytes.Buffer
}

// Packed is compressed data, in parts of partSize: Go would round the whole up by as much as an eighth.
type Packed [][]byte

const partSize = 4 << 10

// Pack returns a copy of data for Unpack.
func (p *Packer) Pack(data []byte) (packed Packed) {
	if p.deflate == nil {
		p.deflate, _ = flate.NewWriter(nil, flate.BestSpeed) // The level is valid.
	}
	p.out.Reset()
	p.deflate.Reset(&p.out)
	_, _ = p.deflate.Write(data) // A Buffer takes everything.
	_ = p.deflate.Close()
	for part := range slices.Chunk(p.out.Bytes(), partSize) {
		packed = append(packed, bytes.Clone(part))
	}
	return packed
}

var inflaters = sync.Pool{New: func() any { return flate.NewReader(nil) }}

// Unpack fills data, which has the size of what Pack was given.
func Unpack(data []byte, packed Packed) {
	inflate := inflaters.Get().(io.Reader)
	defer inflaters.Put(inflate)
	_ = inflate.(flate.Resetter).Reset(bytes.NewReader(slices.Concat(packed...)), nil) // It never fails.
	if _, err := io.ReadFull(inflate, data); err != nil {
		panic(err) // Packed bytes never leave this process's memory.
	}
}

// A Schedule says when to compress one terminal's output. Its owner's lock must
// be held for its methods.
type Schedule struct {
	// PackOne packs a block under the owner's lock, and says whether there was one.
	PackOne func(*Packer) bool

	timer *time.Timer
	total int64
	fresh atomic.Int64 // bytes since the work last began
}

// Grew tells of n more bytes of output.
func (s *Schedule) Grew(n int) {
	before := s.total
	s.total += int64(n)
	if s.fresh.Add(int64(n)) >= minGrowth && s.total/step != before/step {
		s.Soon()
	}
}

// Soon asks for the work, however little output there has been.
func (s *Schedule) Soon() {
	if s.timer == nil {
		s.timer = time.AfterFunc(pauseTime, s.work)
	}
	s.timer.Reset(pauseTime)
}

// shared is what the work of all Schedules uses.
var shared struct {
	sync.Mutex
	packer Packer
	rounds int // of work that has packed something
}

func (s *Schedule) work() {
	shared.Lock()
	defer shared.Unlock()
	s.fresh.Store(0)
	packed := false
	for s.fresh.Load() < minGrowth && s.PackOne(&shared.packer) { // A new flood will ask again.
		packed = true
	}
	if packed {
		shared.rounds++
		round := shared.rounds
		time.AfterFunc(releaseAfter, func() { release(round) })
	}
}

// release gives the system what a quiet process would keep for minutes, unless a later round will.
func release(round int) {
	shared.Lock()
	defer shared.Unlock()
	if round == shared.rounds {
		shared.packer = Packer{}
		runtime.GC() // A sync.Pool outlasts one collection.
		debug.FreeOSMemory()
	}
}
