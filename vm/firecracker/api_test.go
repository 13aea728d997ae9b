//go:build linux

package firecracker

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"cohort/vm"
	"cohort/vm/problem"
	"cohort/vm/vmm"
)

// The rules of Firecracker's API, from 1.14 to 1.17, for the routes that we use. Its
// parser refuses unknown fields. Deprecated ones are left out on purpose.

type rule func(value any) bool

// shape is a JSON object's fields. A name that ends in "!" is required.
type shape map[string]rule

func (s shape) admits(value any) bool {
	object, ok := value.(map[string]any)
	known := 0
	for name, valid := range s {
		name, required := strings.CutSuffix(name, "!")
		if v, present := object[name]; present && valid(v) {
			known++
		} else if present || required {
			return false
		}
	}
	return ok && known == len(object)
}

func text(v any) bool    { s, ok := v.(string); return ok && s != "" }
func boolean(v any) bool { _, ok := v.(bool); return ok }

func oneOf(values ...any) rule { return func(v any) bool { return slices.Contains(values, v) } }

func matching(pattern string) rule {
	return func(v any) bool { s, _ := v.(string); return regexp.MustCompile(pattern).MatchString(s) }
}

func listOf(s shape) rule {
	return func(v any) bool {
		list, ok := v.([]any)
		return ok && !slices.ContainsFunc(list, func(item any) bool { return !s.admits(item) })
	}
}

func between(least, most float64) rule {
	return func(v any) bool { n, ok := v.(float64); return ok && n == float64(int64(n)) && least <= n && n <= most }
}

const (
	notStarted = "Not started"
	running    = "Running"
	paused     = "Paused"
)

var routes = map[string]struct {
	in   []string // the states that allow it
	body shape
}{
	"PUT /machine-config": {[]string{notStarted}, shape{"vcpu_count!": between(1, 32), "mem_size_mib!": between(1, 1<<32), "smt": boolean, "track_dirty_pages": boolean}},
	"PUT /boot-source":    {[]string{notStarted}, shape{"kernel_image_path!": text, "initrd_path": text, "boot_args": text}},
	"PUT /drives": {[]string{notStarted}, shape{
		"drive_id!": text, "path_on_host!": text, "is_root_device!": boolean, "is_read_only!": boolean,
		"cache_type": oneOf("Unsafe", "Writeback"), "io_engine": oneOf("Sync", "Async"),
	}},
	"PUT /cpu-config": {[]string{notStarted}, shape{"cpuid_modifiers": listOf(shape{
		"leaf!": matching(`^0x[0-9a-f]+$`), "subleaf!": matching(`^0x[0-9a-f]+$`), "flags!": between(0, 7),
		"modifiers!": listOf(shape{"register!": matching(`^e[abcd]x$`), "bitmap!": matching(`^0b[01x]{32}$`)}),
	})}},
	"PUT /vsock":           {[]string{notStarted}, shape{"guest_cid!": between(3, 1<<32), "uds_path!": text}},
	"PUT /balloon":         {[]string{notStarted}, shape{"amount_mib!": between(0, 1<<32), "deflate_on_oom!": boolean, "free_page_reporting": boolean}},
	"PUT /actions":         {[]string{notStarted}, shape{"action_type!": oneOf("InstanceStart")}},
	"PATCH /vm":            {[]string{running, paused}, shape{"state!": oneOf("Paused", "Resumed")}},
	"PUT /snapshot/create": {[]string{paused}, shape{"snapshot_path!": text, "mem_file_path!": text, "snapshot_type": oneOf("Full", "Diff")}},
	"PUT /snapshot/load": {[]string{notStarted}, shape{
		"snapshot_path!": text, "resume_vm": boolean, "track_dirty_pages": boolean,
		"mem_backend!": shape{"backend_type!": oneOf("File", "Uffd"), "backend_path!": text}.admits,
	}},
}

// mock is an API server that holds requests to those rules.
type mock struct {
	vmm.Jail
	mu     sync.Mutex
	state  string
	bodies map[string]map[string]any // the latest for each path
	fault  string                    // if set, the answer to everything
}

func newMock(t *testing.T) *mock {
	m := &mock{Jail: vmm.Jail{Dir: t.TempDir()}, state: notStarted, bodies: map[string]map[string]any{}}
	check(t, os.Mkdir(filepath.Join(m.Dir, vmm.OutDir), 0o700))
	server := &http.Server{Handler: m}
	listener := listen(t, m.Jail, apiSocket)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return m
}

func listen(t *testing.T, jail vmm.Jail, name string) net.Listener {
	t.Chdir(jail.Dir) // its path may be too long for an address
	listener, err := net.Listen("unix", name)
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (m *mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	if r.Method == http.MethodGet && r.URL.Path == "/" {
		fmt.Fprintf(w, `{"app_name":"Firecracker","id":"x","state":%q,"vmm_version":"1.15.1"}`, m.state)
	} else if err := m.apply(r); err != nil {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintf(w, `{"fault_message":%q}`, err)
	} else {
		w.WriteHeader(http.StatusNoContent)
	}
}

func (m *mock) apply(r *http.Request) error {
	var body map[string]any
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return err
	}
	name := r.Method + " " + r.URL.Path
	if id, ok := body["drive_id"]; ok && id == path.Base(name) {
		name = path.Dir(name)
	}
	switch route := routes[name]; {
	case m.fault != "":
		return errors.New(m.fault)
	case r.ContentLength <= 0 || r.Header.Get("Content-Type") != "application/json":
		return fmt.Errorf("%s needs a length and a type", name)
	case !slices.Contains(route.in, m.state) || !route.body.admits(body):
		return fmt.Errorf("%s %v is not allowed when %s", name, body, m.state)
	case name == "PUT /snapshot/load" && len(m.bodies) > 0:
		return errors.New("a snapshot cannot be loaded after a device was set up")
	case name == "PUT /actions" && m.bodies["/boot-source"] == nil:
		return errors.New("there is no kernel")
	case name == "PUT /actions" || body["state"] == "Resumed" || body["resume_vm"] == true:
		m.state = running
	case name == "PUT /snapshot/load" || body["state"] == "Paused":
		m.state = paused
	}
	m.bodies[r.URL.Path] = body
	return nil
}

func (m *mock) expect(t *testing.T, state string) {
	t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.state != state {
		t.Fatalf("the guest is %q, want %q", m.state, state)
	}
}

func (m *mock) spec(memory string) vmm.Spec {
	size := vm.Resources{CPUs: 3, MemoryBytes: 1 << 30}
	return vmm.Spec{Jail: m.Jail, Size: size, Layers: []string{"layer0", "layer1"}, Memory: memory, Console: func() string { return "" }}
}

func TestEveryRequestKeepsTheRules(t *testing.T) {
	ctx, d, m := t.Context(), new(driver), newMock(t)
	check(t, d.Load(ctx, m.spec("")))
	m.expect(t, notStarted)
	check(t, errors.Join(d.Resume(ctx, m.Jail), d.Resume(ctx, m.Jail)))
	m.expect(t, running)
	check(t, errors.Join(d.Pause(ctx, m.Jail), d.Save(ctx, m.Jail, 1<<20, t.TempDir()), d.Resume(ctx, m.Jail)))
	m.expect(t, running)
	for kind, files := range map[any][]string{nil: nil, "Diff": {vmm.RAMFile}} {
		dir := t.TempDir()
		for _, name := range files {
			check(t, os.WriteFile(filepath.Join(dir, name), []byte("baseline"), 0o600))
		}
		check(t, errors.Join(d.Pause(ctx, m.Jail), d.Save(ctx, m.Jail, 1<<20, dir)))
		kept, _ := os.ReadFile(filepath.Join(dir, vmm.RAMFile))
		m.mu.Lock()
		if got := m.bodies["/snapshot/create"]["snapshot_type"]; got != kind || len(files) > 0 && string(kept) != "baseline" {
			t.Errorf("beside %q it saves as %v, into %q", files, got, kept)
		}
		m.mu.Unlock()
	}

	restored := newMock(t)
	check(t, d.Load(ctx, restored.spec("memory")))
	restored.expect(t, paused)
	check(t, d.Resume(ctx, restored.Jail))
	restored.expect(t, running)

	m.mu.Lock()
	defer m.mu.Unlock()
	for _, want := range []struct {
		route, field string
		value        any
	}{
		{"/machine-config", "vcpu_count", 3.0},
		{"/machine-config", "mem_size_mib", 1024.0},
		{"/machine-config", "track_dirty_pages", true},
		{"/drives/disk", "is_read_only", false},
		{"/drives/disk", "is_root_device", false},
		{"/drives/disk", "cache_type", "Writeback"},
		{"/drives/layer1", "is_read_only", true},
		{"/balloon", "free_page_reporting", true},
	} {
		if got := m.bodies[want.route][want.field]; got != want.value {
			t.Errorf("%s has %s = %v, want %v", want.route, want.field, got, want.value)
		}
	}
}

func TestShadowStacksAreHidden(t *testing.T) {
	m := newMock(t)
	check(t, new(driver).Load(t.Context(), m.spec("")))
	m.mu.Lock()
	defer m.mu.Unlock()
	var cleared []string
	leaves, _ := m.bodies["/cpu-config"]["cpuid_modifiers"].([]any)
	for _, leaf := range leaves {
		leaf := leaf.(map[string]any)
		for _, modifier := range leaf["modifiers"].([]any) {
			modifier := modifier.(map[string]any)
			bitmap := modifier["bitmap"].(string)
			cleared = append(cleared, fmt.Sprint(leaf["leaf"], ".", leaf["subleaf"], ":", modifier["register"], len(bitmap)-1-strings.LastIndex(bitmap, "0")))
		}
	}
	// SHSTK, IBT, CET_U and CET_S in Intel's manual. An arm64 Firecracker refuses the field.
	want := map[string]string{"amd64": "0x7.0x0:ecx7 0x7.0x0:edx20 0xd.0x1:ecx11 0xd.0x1:ecx12"}[runtime.GOARCH]
	if got := strings.Join(cleared, " "); got != want {
		t.Errorf("cleared %q, want %q", got, want)
	}
}

func TestTooManyCPUsAreRefused(t *testing.T) {
	spec := newMock(t).spec("")
	spec.Size.CPUs = 33
	if err := new(driver).Load(t.Context(), spec); err == nil || !strings.Contains(problem.Text(err), "at most 32 CPUs, not 33\nLower") {
		t.Errorf("got %v", err)
	}
}

func TestTheRulesCanBeBroken(t *testing.T) {
	a := newAPI(t.Context(), newMock(t).Jail)
	for _, body := range []map[string]any{
		{"guest_cid": 3},
		{"guest_cid": 2, "uds_path": "v"},
		{"guest_cid": 3, "uds_path": "v", "unknown": true},
	} {
		if a.put(t.Context(), "/vsock", body) == nil {
			t.Errorf("%v passed", body)
		}
	}
}

func TestOnlyABadSnapshotIsGivenUp(t *testing.T) {
	for fault, rejected := range map[string]bool{
		"Failed to restore from snapshot: CRC64 validation failed":                    true,
		"Failed to restore from snapshot: set MSRs: Invalid argument (os error 22)":   true,
		"Failed to restore from snapshot: mmap: Cannot allocate memory (os error 12)": false,
	} {
		m := newMock(t)
		m.mu.Lock()
		m.fault = fault
		m.mu.Unlock()
		err := new(driver).Load(t.Context(), m.spec("memory"))
		if errors.Is(err, vmm.ErrRejected) != rejected || !rejected && !strings.Contains(problem.Text(err), fault) {
			t.Errorf("%s: got %v", fault, err)
		}
	}
}

func TestAStreamWaitsForTheGuestAndEndsAtASnapshot(t *testing.T) {
	ctx, d, m := t.Context(), new(driver), newMock(t)
	check(t, errors.Join(d.Load(ctx, m.spec("")), d.Resume(ctx, m.Jail)))
	listener := listen(t, m.Jail, vsockSocket)
	go func() {
		for _, answer := range []string{"", "", "OK 1073741824\nhello"} {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if line, _ := bufio.NewReader(conn).ReadString('\n'); line == "CONNECT 1024\n" && answer != "" {
				fmt.Fprint(conn, answer)
				_, _ = io.Copy(io.Discard, conn)
			}
			conn.Close()
		}
	}()
	stream, err := d.Dial(ctx, m.Jail)
	check(t, err)
	defer stream.Close()
	if got, _ := io.ReadAll(io.LimitReader(stream, 5)); string(got) != "hello" {
		t.Errorf("read %q", got)
	}
	check(t, errors.Join(d.Pause(ctx, m.Jail), d.Resume(ctx, m.Jail)))
	if _, err := stream.Write([]byte{0}); !errors.Is(err, net.ErrClosed) {
		t.Errorf("after a pause: %v", err)
	}
}
