//go:build linux

package main

import (
	"debug/elf"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"cohort/vm/vmtest"
)

// Every machine loads the whole binary into its memory before it boots.
func TestBinaryIsSmallAndStatic(t *testing.T) {
	path, err := vmtest.BuildGuest(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(path); err != nil || info.Size() > 8_000_000 {
		t.Errorf("the guest is larger than 8 MB: %+v, %v", info, err)
	}
	binary, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer binary.Close()
	if binary.Section(".interp") != nil {
		t.Error("the guest needs a dynamic loader, which an initramfs lacks")
	}

	out, err := exec.Command(path).CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 2 || !strings.Contains(string(out), "Run cohort") {
		t.Errorf("started by hand, it says %q and ends with %v", out, err)
	}
}

func TestDependenciesAreFew(t *testing.T) {
	allowed := []string{
		"cohort/vm/guest", "cohort/vm/link", "cohort/vm/problem", "cohort/vm/safetext",
		"github.com/bmatcuk/doublestar/v4", "github.com/fsnotify/fsnotify",
		"github.com/creack/pty", "github.com/google/nftables", "github.com/mdlayher/netlink", "github.com/mdlayher/socket",
		"github.com/pkg/sftp", "github.com/kr/fs", "golang.org/x/crypto", "golang.org/x/sys/cpu", // only the first is called
		"golang.org/x/net/bpf", "golang.org/x/net/dns/dnsmessage", "golang.org/x/sync/errgroup", "golang.org/x/sys/unix", "golang.org/x/time/rate",
	}
	out, err := exec.Command("go", "list", "-deps", "-f", "{{.ImportPath}} {{.Standard}}", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(out)) {
		path, standard, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch {
		case path == "net/http" || path == "crypto/tls":
			t.Errorf("the guest imports %s, which adds megabytes to every boot", path)
		case standard != "true" && !slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(path+"/", prefix+"/") }):
			t.Errorf("the guest imports %s; it must stay small, and know nothing of the host's side", path)
		}
	}
}
