//go:build linux

package jail_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cohort/vm"
	"cohort/vm/container"
	"cohort/vm/hostfs"
	"cohort/vm/jail"
	"cohort/vm/problem"
	"cohort/vm/process"
	"cohort/vm/vmtest"
)

// stir makes seeded changes of every kind in the workspace, and in a folder of the image if it can.
const stir = `python3 - %d <<'END'
` + prologue + `random.seed(int(sys.argv[1]))
tops = [top for top in ["/workspace", "/usr/share/dpkg"] if os.access(top, os.W_OK)]
def place():
    path = random.choice(tops)
    for _ in range(random.randint(1, 3)):
        if not os.path.isdir(path) or os.path.islink(path): break
        path = os.path.join(path, random.choice(["a", "b", "c", "cputable"]))
    return path
def clear(path):
    if os.path.isdir(path) and not os.path.islink(path): shutil.rmtree(path)
    elif os.path.lexists(path): os.remove(path)
    return path
def write(mode):
    with open(place(), mode) as f: f.write("%%04d" %% random.randrange(10000))
steps = [lambda: write("w"), lambda: write("a"), lambda: write("r+"), lambda: os.mkdir(place()), lambda: os.mkdir(clear(place())),
    lambda: clear(place()), lambda: os.rename(place(), place()), lambda: os.rename(place(), place()), lambda: os.symlink("nowhere/at/all", place()),
    lambda: gvisor or os.link(place(), place(), follow_symlinks=False), lambda: os.chmod(place(), random.choice([0o700, 0o755])),
    lambda: os.setxattr(place(), "user.note", b"%%d" %% random.randrange(9)), lambda: os.removexattr(place(), "user.note")]
for _ in range(40):
    try: random.choice(steps)()
    except OSError: pass
END`

// gVisor caches times of its own, and each name of a linked file apart.
const prologue = `import os, random, shutil, stat, sys
gvisor = os.path.exists("/.cohort/link")
`

// describe prints all that a copy must keep.
const describe = `python3 - <<'END'
` + prologue + `def show(path):
    s = os.lstat(path)
    notes = [os.getxattr(path, n) for n in os.listxattr(path, follow_symlinks=False) if n == "user.note"]
    if stat.S_ISDIR(s.st_mode):
        print(path, oct(s.st_mode), notes)
        for name in sorted(os.listdir(path)): show(path + "/" + name)
    else:
        print(path, oct(s.st_mode), notes, gvisor or (s.st_mtime_ns, s.st_nlink), stat.S_ISREG(s.st_mode) and hash(tuple(open(path, "rb").read())))
show("/workspace"); show("/usr/share/dpkg")
END`

var seed = flag.Uint64("seed", 1, "of TestAnyHistoryOfCopies")

func layersOf(options jail.Options) []string {
	return hostfs.Children(filepath.Join(options.Dir, "layers"))
}

// TestAnyHistoryOfCopies snapshots, forks and deletes in a random order. Each copy is what its source was.
func TestAnyHistoryOfCopies(t *testing.T) {
	for name, c := range map[string]struct {
		open  func(jail.Options) *jail.Backend
		steps int
	}{
		"container": {container.New, 45},
		"process":   {func(o jail.Options) *jail.Backend { return process.New(o) }, 15},
		"gvisor":    {container.NewGVisor, 8},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options, random := vmtest.JailOptions(t), rand.New(rand.NewPCG(*seed, 0))
			type snapshot struct {
				*vmtest.Sandbox
				holds string
			}
			var snapshots []snapshot
			check := func(s snapshot) *vmtest.Sandbox {
				fork, _ := s.Fork()
				got, want := strings.Split(fork.Shell(describe), "\n"), strings.Split(s.holds, "\n")
				lacks := func(a, b []string) []string {
					return slices.DeleteFunc(slices.Clone(a), func(line string) bool { return slices.Contains(b, line) })
				}
				if !slices.Equal(got, want) {
					t.Fatalf("the copy has %q in place of %q", lacks(got, want), lacks(want, got))
				}
				return fork
			}
			s := vmtest.Boot(t, c.open(options), vmtest.Small)
			for range c.steps {
				s.Shell(fmt.Sprintf(stir, random.Uint32()))
				taken, _ := s.Copy()
				snapshots = append(snapshots, snapshot{taken, s.Shell(describe)})
				switch i := random.IntN(len(snapshots)); random.IntN(5) {
				case 0:
					restored := check(snapshots[i])
					s.Remove()
					s = restored
				case 1, 2:
					snapshots[i].Remove()
					snapshots = slices.Delete(snapshots, i, i+1)
				}
			}
			s.Remove()
			for _, i := range random.Perm(len(snapshots)) {
				check(snapshots[i]).Remove()
				snapshots[i].Remove()
			}
			if left := layersOf(options); len(left) > 0 {
				t.Errorf("these layers are left: %q", left)
			}
		})
	}
}

func TestACopyCostsWhatChanged(t *testing.T) {
	const mib = 1 << 20
	options := vmtest.JailOptions(t)
	backend := container.New(options)
	s := vmtest.Boot(t, backend, vmtest.Small)
	expectSpace := func(what string, got, want int64) {
		t.Helper()
		if got < want || got > want+mib {
			t.Errorf("%s is %d bytes, want about %d", what, got, want)
		}
	}
	var snapshots []*vmtest.Sandbox
	for _, step := range []struct {
		script string
		adds   int64
	}{
		{"head -c 8M /dev/urandom >stays; head -c 4M /dev/urandom >goes", 12 * mib},
		{"head -c 2M /dev/urandom >brief", 2 * mib},
		{"rm goes brief", 0},
	} {
		// A file that is written in the same tick of the clock as a copy is made is copied twice.
		s.Shell(step.script + `; touch then; until touch now; test now -nt then; do :; done; touch then; until touch now; test now -nt then; do :; done`)
		snapshot, copied := s.Copy()
		expectSpace("the copy after "+step.script, copied.Bytes, step.adds)
		snapshots = append(snapshots, snapshot)
	}
	used := func() int64 { return vmtest.SpaceOf(t, filepath.Join(options.Dir, "layers")) }
	before := used()
	fork, _ := snapshots[2].Fork()
	expect(t, fork, "wc -c <stays; ls", "8388608\nnow\nstays\nthen")
	expectSpace("a fork", used()-before+vmtest.SpaceOf(t, filepath.Join(options.Dir, "machines", string(fork.ID()), "disk")), 0)

	for _, step := range []struct {
		snapshot int
		frees    int64
	}{{1, 2 * mib}, {0, 4 * mib}, {2, 8 * mib}} {
		if step.snapshot == 2 { // The others go while the fork has their layers mounted.
			expect(t, fork, "wc -c <stays; ls", "8388608\nnow\nstays\nthen")
			fork.Remove()
		}
		before := used()
		frees, err := backend.Frees(t.Context(), []vm.ID{snapshots[step.snapshot].ID()})
		must(t, err)
		snapshots[step.snapshot].Remove()
		expectSpace("what a deletion was to free", frees[0]+mib/2, step.frees)
		expectSpace("what it freed", before-used()+mib/2, step.frees)
	}
}

func TestACopyBuildsOnALayerThatAForkHasThinned(t *testing.T) {
	s := vmtest.Boot(t, container.New(vmtest.JailOptions(t)), vmtest.Small)
	s.Shell("mkdir folder; echo kept >folder/file")
	fork, _ := s.Fork()
	fork.Shell("rm folder/file")
	second, _ := fork.Fork()
	fork.Remove() // Now nobody sees the file in the first layer.
	again, _ := s.Fork()
	expect(t, again, "cat folder/file", "kept")
	expect(t, second, "ls folder", "")
}

func TestAWriteThroughAMappingIsCopied(t *testing.T) {
	s := vmtest.Boot(t, container.New(vmtest.JailOptions(t)), vmtest.Small)
	s.Shell(`mkfifo /tmp/in /tmp/out; printf 0 >mapped; setsid python3 -c 'import mmap
f = open("mapped", "r+b"); m = mmap.mmap(f.fileno(), 0)
while True: m[0:1] = open("/tmp/in", "rb").read(); open("/tmp/out", "w").close()' >/dev/null 2>&1 &`)
	for _, digit := range "123" {
		s.Shell(fmt.Sprintf("printf %c >/tmp/in; cat /tmp/out", digit))
		fork, _ := s.Fork() // It stays, so that the next copy builds on it.
		expect(t, fork, "cat mapped", string(digit))
	}
}

func TestAForkRenamesFoldersAndKeepsLinks(t *testing.T) {
	s := vmtest.Boot(t, container.New(vmtest.JailOptions(t)), vmtest.Small)
	s.Shell(`git init -q; mkdir -p src/deep/er one two node_modules; echo code >src/deep/er/file; echo 1 >one/1; echo 2 >two/2; git add .
		chown -R dev: .; chown 4242 src/deep; chmod 751 src/deep; touch -d 2001-02-03 src/deep
		echo old >first; ln first ~/second; echo package >~/stored; ln ~/stored node_modules/file`)
	fork, _ := s.Fork()
	fork.ExpectAsUser(`git mv src lib; git ls-files; cat lib/deep/er/file; stat -c '%u %a %.4y' lib/deep`, "lib/deep/er/file\none/1\ntwo/2\ncode\n4242 751 2001")
	fork.ExpectAsUser(`python3 -c 'import ctypes; assert ctypes.CDLL(None).renameat2(-100, b"one/", -100, b"/workspace/two", 2) == 0'; ls one; ls -A`,
		"2\n.git\nfirst\nlib\nnode_modules\none\ntwo")
	fork.ExpectAsUser(`python3 -c 'import os; os.rename("/usr/share/dpkg", "/usr/share/mine")' 2>&1 | grep -o 'Permission denied'`, "Permission denied")
	expect(t, fork, "echo new >first; cat ~/second; test ~/stored -ef node_modules/file", "new")
	expect(t, fork, "grep ^Cap /proc/self/status", s.Shell("grep ^Cap /proc/self/status"))
	expect(t, s, "cat first; ls src", "old\ndeep")
}

func TestARenameLosesNothingToAWriter(t *testing.T) {
	s := vmtest.Boot(t, container.New(vmtest.JailOptions(t)), vmtest.Small)
	s.Shell("mkdir busy; cd busy; seq 2000 | xargs touch; echo precious >log")
	fork, _ := s.Fork()
	expect(t, fork, `(while [ ! -d moved ]; do echo more >>busy/log || true; done) 2>/dev/null &
		python3 -c 'import os; os.rename("busy", "moved")'; wait; cat moved/log* | grep -c precious; ls moved | grep -c '^[0-9]'`, "1\n2000")
}

func TestAChainTooLongToMount(t *testing.T) {
	s := vmtest.Boot(t, container.New(vmtest.JailOptions(t)), vmtest.Small)
	var last *vmtest.Sandbox
	for i := range 132 {
		s.Shell(fmt.Sprintf("rm -f ./%d; echo >%d", i-3, i))
		last, _ = s.Copy()
	}
	fork, _ := last.Fork()
	expect(t, fork, "ls", "129\n130\n131")
	fork, _ = fork.Fork()
	expect(t, fork, "ls", "129\n130\n131")
}

func TestADamagedLayer(t *testing.T) {
	options := vmtest.JailOptions(t)
	backend := container.New(options)
	s := vmtest.Boot(t, backend, vmtest.Small)
	s.Shell("echo whole >cut; chmod 666 cut; echo whole >spared")
	snapshot, _ := s.Copy()
	layer := layersOf(options)[0]
	must(t, os.Truncate(filepath.Join(layer, "tree/upper/workspace/cut"), 1))

	failed := vm.NewID()
	_, err := backend.Copy(t.Context(), snapshot.ID(), failed)
	must(t, backend.Remove(t.Context(), failed))
	_, mark, _ := strings.Cut(problem.HintOf(err), "create the file ")
	if !errors.Is(err, vm.ErrDamaged) || !strings.Contains(err.Error(), `"cut": it has 1 of its 6 bytes`) {
		t.Fatalf("copying a damaged snapshot: %v", err)
	}
	must(t, os.WriteFile(mark, nil, 0o600))
	fork, _ := snapshot.Fork()
	expect(t, fork, "cat cut spared", "wwhole")
	fork, _ = s.Fork() // A later copy does not build on it.
	expect(t, fork, "cat cut", "whole")
}
