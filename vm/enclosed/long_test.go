//go:build linux && long

package enclosed

import (
	"testing"
	"time"

	"cohort/vm"
	"cohort/vm/vmtest"
)

func timed(t *testing.T, what string, do func()) {
	began := time.Now()
	do()
	t.Logf("%s: %.1f s", what, time.Since(began).Seconds())
}

// rootWork has each tool change an owner or a user, which the sandbox has only one of.
const rootWork = `cd /tmp; mkdir -p p/DEBIAN p/usr/bin repo
	printf '#!/bin/sh\necho hello\n' >p/usr/bin/hello; printf '#!/bin/sh -e\nuseradd --system --create-home hello\nchown hello: /usr/bin/hello\n' >p/DEBIAN/postinst
	chmod 755 p/usr/bin/hello p/DEBIAN/postinst
	printf 'Package: hello-test\nVersion: 1\nArchitecture: all\nMaintainer: a <a@example.com>\nDescription: test\n' >p/DEBIAN/control
	dpkg-deb --build p repo/hello.deb >/dev/null
	{ cat p/DEBIAN/control; echo "Filename: hello.deb"; echo "Size: $(wc -c <repo/hello.deb)"; echo "SHA256: $(sha256sum <repo/hello.deb | cut -c-64)"; } >repo/Packages
	rm -r /etc/apt/sources.list.d; echo 'deb [trusted=yes] copy:/tmp/repo ./' >/etc/apt/sources.list
	sudo apt-get update -qq; sudo apt-get install -qq hello-test >/dev/null; sudo -u hello hello; runuser -u dev -- hello

	mkdir package; echo '{"name": "greet", "version": "1.0.0", "bin": {"greet": "greet.js"}}' >package/package.json
	printf '#!/usr/bin/env node\nconsole.log("node")\n' >package/greet.js
	tar --owner=501 --group=20 -czf greet.tgz package; tar -xzpf greet.tgz; npm install -g --offline --silent ./greet.tgz; greet

	mkdir greet-1.dist-info; echo 'print("python")' >greet.py; touch greet-1.dist-info/RECORD
	printf 'Metadata-Version: 2.1\nName: greet\nVersion: 1\n' >greet-1.dist-info/METADATA; printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' >greet-1.dist-info/WHEEL
	python3 -m zipfile -c greet-1-py3-none-any.whl greet.py greet-1.dist-info
	pip install -q --no-index --break-system-packages greet-1-py3-none-any.whl 2>/dev/null`

func TestLongTheDefaultImage(t *testing.T) {
	size := vm.Resources{CPUs: 1, MemoryBytes: 1 << 30}
	snapshot := func(t *testing.T, b backend, from, to vm.ID) {
		timed(t, "the snapshot "+string(to), func() {
			copied, err := b.Copy(t.Context(), from, to)
			must(t, err)
			t.Logf("%d MB, and a pause of %.1f s", copied.Bytes/1e6, copied.Pause.Seconds())
		})
	}
	start := func(t *testing.T, b backend) (s *vmtest.Sandbox) {
		timed(t, "a start", func() {
			m, err := b.Start(t.Context(), "one", vm.Spec{Resources: size}, ignore)
			must(t, err)
			m.Release()
			s, _ = vmtest.Adopt(t, b, "one")
		})
		return s
	}
	inPods(t, pod{claim: "parent", fullImage: true, steps: []step{func(t *testing.T, b backend) {
		timed(t, "the probe", func() { _, err := b.Probe(t.Context()); must(t, err) })
		timed(t, "unpacking", func() { must(t, b.Create(t.Context(), "one", vm.Spec{Resources: size}, ignore)) })
		s := start(t, b)
		snapshot(t, b, "one", "first")
		s.Expect(rootWork, "hello\nhello\nnode")
		snapshot(t, b, "one", "second")
	}}}, pod{claim: "parent", imageless: true, steps: []step{func(t *testing.T, b backend) {
		s := start(t, b)
		s.Expect("hello; greet; python3 -m greet", "hello\nnode\npython")
		snapshot(t, b, "one", "in-a-new-pod")
		timed(t, "the removal", s.Remove)
	}}}, pod{claim: "child", source: "parent", imageless: true, steps: []step{func(t *testing.T, b backend) {
		timed(t, "an import", func() { must(t, b.Import(t.Context(), "/source/state", "second", vm.Spec{})) })
		s, _ := vmtest.Adopt(t, b, "second")
		s.Expect("hello; dpkg --verify hello-test", "hello")
	}}})
}
