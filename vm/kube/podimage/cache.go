package podimage

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"

	"cohort/vm"
	"cohort/vm/hostfs"
)

// headerSize is the room for a header, in JSON, at the start of a cached layer's file.
const headerSize = 1024

type header struct {
	Key   string `json:"key"`
	Layer layer  `json:"layer"`
}

// A layerCache has the latest layer of each kind in a file. It keeps those that it
// returns open, so they last until close even if the next build replaces them.
type layerCache struct {
	dir    string
	report vm.Progress
	open   []*os.File
}

// get returns the layer of a kind, and makes it first unless the cached one has the key.
func (c *layerCache) get(ctx context.Context, kind, key string, meter io.Writer, fill filler) (layer, error) {
	file := filepath.Join(c.dir, kind)
	if l, ok := c.read(file, key); ok {
		return l, nil
	}
	held, err := lock(ctx, filepath.Join(c.dir, "lock"), func() { c.report(vm.Step{Text: "Waiting for another build of the pod's image"}) })
	if err != nil {
		return layer{}, err
	}
	defer held.Close()
	if l, ok := c.read(file, key); ok {
		return l, nil // made while we waited
	}
	if err := hostfs.Remove(file); err != nil { // with what a killed build left
		return layer{}, err
	}
	err = hostfs.Replace(file, 0o644, func(f *os.File) error {
		l, err := compress(ctx, f, headerSize, meter, fill)
		if err != nil {
			return err
		}
		return json.NewEncoder(f).Encode(header{key, l})
	})
	if err != nil {
		return layer{}, err
	}
	if l, ok := c.read(file, key); ok {
		return l, nil
	}
	return layer{}, &os.PathError{Op: "read", Path: file, Err: vm.ErrDamaged}
}

func (c *layerCache) read(file, key string) (layer, bool) {
	f, err := os.Open(file)
	if err != nil {
		return layer{}, false
	}
	var h header
	start := make([]byte, headerSize)
	if _, err = io.ReadFull(f, start); err == nil {
		err = json.Unmarshal(bytes.TrimRight(start, "\x00"), &h)
	}
	if size, _ := f.Seek(0, io.SeekEnd); err != nil || h.Key != key || size != headerSize+h.Layer.Size {
		f.Close()
		return layer{}, false
	}
	c.open = append(c.open, f)
	h.Layer.content = io.NewSectionReader(f, headerSize, h.Layer.Size)
	return h.Layer, true
}

func (c *layerCache) close() {
	for _, f := range c.open {
		f.Close()
	}
}

// lock takes a lock file, which it makes. It calls waiting if another has it.
func lock(ctx context.Context, file string, waiting func()) (io.Closer, error) {
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(file, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	taken, err := hostfs.TryLock(f)
	if err == nil && !taken {
		waiting()
		err = hostfs.AwaitLock(ctx, f)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}
