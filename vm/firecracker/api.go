//go:build linux

package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/firecracker-microvm/firecracker-go-sdk/client"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	ops "github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	openapi "github.com/go-openapi/runtime"
	httptransport "github.com/go-openapi/runtime/client"
	"github.com/go-openapi/strfmt"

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

// api is the SDK's client, on a connection that distrusts the jail and with no
// time limit but the context's.
type api struct {
	ops.ClientIface
	transport openapi.ClientTransport
}

func newAPI(ctx context.Context, jail vmm.Jail) api {
	transport := httptransport.New(client.DefaultHost, client.DefaultBasePath, client.DefaultSchemes)
	transport.Debug = false // or DEBUG in the environment would print every request
	transport.Transport = &http.Transport{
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
	}
	return api{client.New(transport, strfmt.Default).Operations, transport}
}

type boundedConn struct {
	net.Conn
	bounded io.Reader
}

func (c boundedConn) Read(p []byte) (int, error) { return c.bounded.Read(p) }

// put sends a body that is newer than the SDK's models.
func (a api) put(ctx context.Context, route string, body map[string]any) error {
	return explain(a.transport.Submit(&openapi.ClientOperation{
		Context: ctx, Method: http.MethodPut, PathPattern: route,
		Params: openapi.ClientRequestWriterFunc(func(r openapi.ClientRequest, _ strfmt.Registry) error {
			return r.SetBodyParam(body)
		}),
		Reader: new(ops.LoadSnapshotReader), // every PUT is answered alike
	}))
}

// explain replaces the SDK's dump of a refusal with Firecracker's own words.
func explain(_ any, err error) error {
	var refusal interface{ GetPayload() *models.Error }
	if errors.As(err, &refusal) && refusal.GetPayload() != nil {
		return fmt.Errorf("%q", refusal.GetPayload().FaultMessage)
	}
	return err
}

func (*driver) Load(ctx context.Context, spec vmm.Spec) error {
	a := newAPI(ctx, spec.Jail)
	if spec.Memory == "" {
		return a.configure(ctx, spec)
	}
	// A snapshot brings its devices, and Firecracker refuses to be given any.
	err := a.put(ctx, "/snapshot/load", map[string]any{
		"snapshot_path":     vmm.StateFile,
		"mem_backend":       map[string]any{"backend_type": "File", "backend_path": vmm.RAMFile},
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
	machine := &models.MachineConfiguration{VcpuCount: new(int64(spec.Size.CPUs)), MemSizeMib: new(spec.Size.MemoryBytes >> 20), TrackDirtyPages: true}
	if err := explain(a.PutMachineConfiguration(ops.NewPutMachineConfigurationParamsWithContext(ctx).WithBody(machine))); err != nil {
		return err
	}
	if runtime.GOARCH == "amd64" {
		if err := a.put(ctx, "/cpu-config", hideShadowStacks); err != nil {
			return err
		}
	}
	boot := &models.BootSource{KernelImagePath: new(vmm.KernelFile), InitrdPath: vmm.InitrdFile, BootArgs: kernelArgs}
	if err := explain(a.PutGuestBootSource(ops.NewPutGuestBootSourceParamsWithContext(ctx).WithBody(boot))); err != nil {
		return err
	}
	for _, name := range append([]string{vmm.DiskFile}, spec.Layers...) {
		drive := &models.Drive{
			DriveID: &name, PathOnHost: &name, IsRootDevice: new(false), IsReadOnly: new(name != vmm.DiskFile),
			CacheType: new(models.DriveCacheTypeWriteback), // the default ignores the guest's flushes
		}
		if err := explain(a.PutGuestDriveByID(ops.NewPutGuestDriveByIDParamsWithContext(ctx).WithDriveID(name).WithBody(drive))); err != nil {
			return err
		}
	}
	vsock := &models.Vsock{GuestCid: new(int64(guestCID)), UdsPath: new(vsockSocket)}
	if err := explain(a.PutGuestVsock(ops.NewPutGuestVsockParamsWithContext(ctx).WithBody(vsock))); err != nil {
		return err
	}
	return a.put(ctx, "/balloon", map[string]any{"amount_mib": 0, "deflate_on_oom": true, "free_page_reporting": true})
}

func (a api) setState(ctx context.Context, state string) error {
	return explain(a.PatchVM(ops.NewPatchVMParamsWithContext(ctx).WithBody(&models.VM{State: &state})))
}

func (*driver) Pause(ctx context.Context, jail vmm.Jail) error {
	return newAPI(ctx, jail).setState(ctx, models.VMStatePaused)
}

func (d *driver) Resume(ctx context.Context, jail vmm.Jail) error {
	a := newAPI(ctx, jail)
	info, err := a.DescribeInstance(ops.NewDescribeInstanceParamsWithContext(ctx))
	if err != nil {
		return explain(info, err)
	}
	if info.Payload == nil || info.Payload.State == nil {
		return errors.New("firecracker did not tell its state")
	}
	switch *info.Payload.State {
	case models.InstanceInfoStateNotStarted:
		start := &models.InstanceActionInfo{ActionType: new(models.InstanceActionInfoActionTypeInstanceStart)}
		return explain(a.CreateSyncAction(ops.NewCreateSyncActionParamsWithContext(ctx).WithInfo(start)))
	case models.InstanceInfoStatePaused:
		defer d.streams.closeAll(jail)
		return a.setState(ctx, models.VMStateResumed)
	}
	return nil
}

func (*driver) Save(ctx context.Context, jail vmm.Jail, memoryBytes int64, dir string) error {
	// Firecracker may write all of the memory, and cannot be stopped half way.
	if err := diskguard.NeedRoom(dir, memoryBytes); err != nil {
		return err
	}
	snapshot := &models.SnapshotCreateParams{
		SnapshotPath: new(path.Join(vmm.OutDir, vmm.StateFile)),
		MemFilePath:  new(path.Join(vmm.OutDir, vmm.RAMFile)),
	}
	if hostfs.Exists(filepath.Join(dir, vmm.RAMFile)) {
		snapshot.SnapshotType = models.SnapshotCreateParamsSnapshotTypeDiff // which it writes into that file
	}
	return jail.Lend(dir, []string{vmm.StateFile, vmm.RAMFile}, func() error {
		return explain(newAPI(ctx, jail).CreateSnapshot(ops.NewCreateSnapshotParamsWithContext(ctx).WithBody(snapshot)))
	})
}
