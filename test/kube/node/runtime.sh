# containerd, its one built-in image, and the registry from which it pulls the others.

# The Go package knows this name as well.
busybox_image=cohort.test/busybox:1

# The port is the same on both sides, so an image has one name. containerd speaks plain HTTP to loopback.
start_registry() {
	cat >registry.yaml <<-E
		version: 0.1
		log: {level: warn}
		storage: {filesystem: {rootdirectory: /var/lib/registry}}
		http: {addr: "127.0.0.1:$registry_port"}
	E
	start registry docker-registry serve registry.yaml
	publish_port "$registry_port" "$registry_port"
}

start_containerd() {
	cat >containerd.toml <<-E
		version = 2
		disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs",
		  "io.containerd.snapshotter.v1.btrfs", "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.zfs"]

		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "$busybox_image"
		restrict_oom_score_adj = true # Root may lack CAP_SYS_RESOURCE.
		disable_apparmor = true # Its profile would be loaded for the whole machine.
		cni = { bin_dir = "$cni_plugins", conf_dir = "$state/cni" }

		[plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
		runc = { runtime_type = "io.containerd.runc.v2" }
		runsc-not = { runtime_type = "io.containerd.runc.v2" }
		runsc = { runtime_type = "io.containerd.runc.v2", options = { BinaryName = "$state/node/runsc", Root = "/run/containerd/runsc" } }
		runsc-hostinet = { runtime_type = "io.containerd.runc.v2", options = { BinaryName = "$state/node/runsc", Root = "/run/containerd/runsc-hostinet" } }
	E
	start containerd containerd --config containerd.toml
	wait_for test -S /run/containerd/containerd.sock
	busybox_archive | ctr images import -
}

# Its command only waits, so it is each pod's pause container too.
busybox_archive() (
	cd "$(mktemp -d)"
	mkdir -p root/{bin,dev,etc,proc,sys}
	mkdir -m 1777 root/tmp
	cp "$(command -v busybox)" root/bin/
	for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "root/bin/$applet"; done
	tar -C root -cf layer.tar .
	cat >config.json <<-E
		{"os": "linux", "architecture": "$(dpkg --print-architecture)",
		 "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM; sleep 1000d & wait"]},
		 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -d' ' -f1)"]}}
	E
	echo "[{\"RepoTags\": [\"$busybox_image\"], \"Config\": \"config.json\", \"Layers\": [\"layer.tar\"]}]" >manifest.json
	tar -c manifest.json config.json layer.tar
)
