package guest

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"cohort/vm/link/compact"
)

func TestRingKeepsTheLastBytesByOffset(t *testing.T) {
	var packer compact.Packer
	packed := 0
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		scale := 1
		if seed%20 == 0 {
			scale = ringBlock / 10 // several blocks
		}
		r := ring{size: 1 + rng.IntN(64*scale)}
		var all []byte
		for range 50 {
			p := make([]byte, rng.IntN(1+rng.IntN(150*scale)))
			for i := range p {
				p[i] = byte(rng.Uint32())
			}
			r.write(p)
			all = append(all, p...)
			for rng.IntN(3) == 0 && r.packOne(&packer) {
				packed++
			}
			if r.end != int64(len(all)) || r.start() != int64(max(0, len(all)-r.size)) {
				t.Fatalf("seed %d: a ring of %d holds %d to %d of %d", seed, r.size, r.start(), r.end, len(all))
			}
			from := r.start() + rng.Int64N(r.end-r.start()+1)
			if got, want := r.last(int(r.end-from)), all[from:]; !bytes.Equal(got, want) {
				t.Fatalf("seed %d: at %d it has %x, want %x", seed, from, got, want)
			}
		}
	}
	if packed == 0 {
		t.Error("no block was ever packed")
	}
}
