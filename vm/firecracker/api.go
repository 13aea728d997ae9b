//go:build linux

package firecracker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	"cohort/vm/diskguard"
	"cohort/vm/hostfs"
	"cohort/vm/problem"
	"cohort/vm/vmm"
)

const (
	maxCPUs = 32
	// guestCID is the first address that vsock gives to guests. Each Firecracker
	// has an address space of its own.
	guestCID = 3
	// On x86-64 Firecracker ends at a reboot through the keyboard controller, which has
	// no keyboard to probe for. An arm64 kernel ignores those words.
	kernelArgs = vmm.KernelArgs + " reboot=k i8042.noaux i8042.nomux i8042.dumbkbd swiotlb=noforce cohort.link=vsock"
	// replyBytes bounds one answer from a Firecracker that may be hostile.
	replyBytes = 1 << 20
)

// api is a client of Firecracker's API, on a connection that distrusts the jail and with
// no time limit but the context's. The SDK would add 2 ms to the start of every command.
type api struct{ transport *http.Transport }

// An object is a request's body.
type object = map[string]any

func newAPI(ctx context.Context, jail vmm.Jail) api {
	return api{&http.Transport{
		DisableKeepAlives:  true,
		DisableCompression: true,
		// The context that net/http passes here would outlive its request.
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			conn, err := jail.Dial(ctx, apiSocket)
			if err != nil {
				return nil, err
			}
			return boundedConn{conn, io.LimitReader(conn, replyBytes)}, nil
		},
	}}
}

type boundedConn struct {
	net.Conn
	bounded io.Reader
}

func (c boundedConn) Read(p []byte) (int, error) { return c.bounded.Read(p) }

// call sends body and decodes the answer into result. Either may be nil.
func (a api) call(ctx context.Context, method, route string, body object, result any) (err error) {
	var encoded []byte
	header := http.Header{"Accept": {"application/json"}}
	if body != nil {
		if encoded, err = json.Marshal(body); err != nil {
			return err
		}
		header.Set("Content-Type", "application/json")
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+route, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	request.Header = header
	response, err := a.transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("%s %s: %w", method, route, err)
	}
	defer response.Body.Close()
	answer := json.NewDecoder(response.Body)
	if response.StatusCode/100 != 2 {
		var refusal struct {
			Message string `json:"fault_message"`
		}
		if answer.Decode(&refusal) != nil || refusal.Message == "" {
			return fmt.Errorf("%s %s: status %d", method, route, response.StatusCode)
		}
		return fmt.Errorf("%q", refusal.Message)
	}
	if result == nil {
		return nil
	}
	return answer.Decode(result)
}

func (a api) put(ctx context.Context, route string, body object) error {
	return a.call(ctx, http.MethodPut, route, body, nil)
}

func (*driver) Load(ctx context.Context, spec vmm.Spec) error {
	a := newAPI(ctx, spec.Jail)
	if spec.Memory == "" {
		return a.configure(ctx, spec)
	}
	// A snapshot brings its devices, and Firecracker refuses to be given any.
	err := a.put(ctx, "/snapshot/load", object{
		"snapshot_path":     vmm.StateFile,
		"mem_backend":       object{"backend_type": "File", "backend_path": vmm.RAMFile},
		"track_dirty_pages": true,
	})
	// It may exit before its answer is out, and then only the console has that.
	if err != nil && rejects(err.Error()+spec.Console()) {
		return vmm.ErrRejected
	}
	return err
}

// rejects tells a snapshot that is wrong from a host that is short of something.
func rejects(message string) bool {
	hostFailed := strings.Contains(message, "(os error") && !strings.Contains(message, "(os error 22)") // but for EINVAL
	return strings.Contains(message, "Failed to restore from snapshot") && !hostFailed
}

func (a api) configure(ctx context.Context, spec vmm.Spec) error {
	if spec.Size.CPUs > maxCPUs {
		return problem.New("it runs at most %d CPUs, not %d", maxCPUs, spec.Size.CPUs).Hint("Lower `cpus` in cohort.toml")
	}
	if err := a.put(ctx, "/machine-config", object{"vcpu_count": spec.Size.CPUs, "mem_size_mib": spec.Size.MemoryBytes >> 20, "track_dirty_pages": true}); err != nil {
		return err
	}
	if runtime.GOARCH == "amd64" {
		if err := a.put(ctx, "/cpu-config", hideShadowStacks); err != nil {
			return err
		}
	}
	if err := a.put(ctx, "/boot-source", object{"kernel_image_path": vmm.KernelFile, "initrd_path": vmm.InitrdFile, "boot_args": kernelArgs}); err != nil {
		return err
	}
	for _, name := range append([]string{vmm.DiskFile}, spec.Layers...) {
		drive := object{
			"drive_id": name, "path_on_host": name, "is_root_device": false, "is_read_only": name != vmm.DiskFile,
			"cache_type": "Writeback", // the default ignores the guest's flushes
		}
		if err := a.put(ctx, "/drives/"+name, drive); err != nil {
			return err
		}
	}
	if err := a.put(ctx, "/vsock", object{"guest_cid": guestCID, "uds_path": vsockSocket}); err != nil {
		return err
	}
	return a.put(ctx, "/balloon", object{"amount_mib": 0, "deflate_on_oom": true, "free_page_reporting": true})
}

func (a api) setState(ctx context.Context, state string) error {
	return a.call(ctx, http.MethodPatch, "/vm", object{"state": state}, nil)
}

func (*driver) Pause(ctx context.Context, jail vmm.Jail) error {
	return newAPI(ctx, jail).setState(ctx, "Paused")
}

func (d *driver) Resume(ctx context.Context, jail vmm.Jail) error {
	a := newAPI(ctx, jail)
	var info struct {
		State string `json:"state"`
	}
	if err := a.call(ctx, http.MethodGet, "/", nil, &info); err != nil {
		return err
	}
	switch info.State {
	case "":
		return errors.New("firecracker did not tell its state")
	case "Not started":
		return a.put(ctx, "/actions", object{"action_type": "InstanceStart"})
	case "Paused":
		defer d.streams.closeAll(jail)
		return a.setState(ctx, "Resumed")
	}
	return nil
}

func (*driver) Save(ctx context.Context, jail vmm.Jail, memoryBytes int64, dir string) error {
	// Firecracker may write all of the memory, and cannot be stopped half way.
	if err := diskguard.NeedRoom(dir, memoryBytes); err != nil {
		return err
	}
	snapshot := object{"snapshot_path": path.Join(vmm.OutDir, vmm.StateFile), "mem_file_path": path.Join(vmm.OutDir, vmm.RAMFile)}
	if hostfs.Exists(filepath.Join(dir, vmm.RAMFile)) {
		snapshot["snapshot_type"] = "Diff" // which it writes into that file
	}
	return jail.Lend(dir, []string{vmm.StateFile, vmm.RAMFile}, func() error {
		return newAPI(ctx, jail).put(ctx, "/snapshot/create", snapshot)
	})
}
