package compact

import (
	"bytes"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestUnpackUndoesPack(t *testing.T) {
	var packer Packer
	for _, text := range []string{"ok  	some/package	0.1s\r\n", "\x00\xff"} {
		want := bytes.Repeat([]byte(text), 1000)
		packed, got := packer.Pack(want), make([]byte, len(want))
		packer.Pack([]byte("the next block"))
		if Unpack(got, packed); !bytes.Equal(got, want) || len(slices.Concat(packed...)) > len(want)/4 {
			t.Errorf("%d bytes became %d, and then %.40q", len(want), len(slices.Concat(packed...)), got)
		}
	}
}

func TestWorkWaitsForEnoughOutputAndAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		s := Schedule{PackOne: func(*Packer) bool { calls.Add(1); return false }}
		for _, phase := range []struct {
			name        string
			size, calls int
		}{{"a little", 100, 0}, {"a flood", step, 0}, {"a spinner after it", 100, 1}, {"silence", 0, 1}} {
			for range 100 {
				s.Grew(phase.size)
				time.Sleep(pauseTime / 10)
			}
			if got := int(calls.Load()); got != phase.calls {
				t.Errorf("after %s the work has run %d times, want %d", phase.name, got, phase.calls)
			}
		}
	})
}
