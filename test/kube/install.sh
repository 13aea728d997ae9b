# Fetches the programs that .ci/install does not. None becomes a service, or is put on the user's PATH.

kubernetes_version=1.34
conda=$programs/kubernetes-$kubernetes_version
containerd=$programs/containerd

installed() { [ -e "$conda/complete" ] && [ -e "$containerd/complete" ] && [ -e "$containerd/usr/bin/runsc" ]; }

install_programs() {
	"$here/../../.ci/install" cluster
	mkdir -p "$programs"
	[ -e "$conda/complete" ] || install_kubernetes
	[ -e "$containerd/complete" ] || install_containerd
	[ -e "$containerd/usr/bin/runsc" ] || ln -sf "$("$here/../../vm/enclosed/podtest/runsc.sh" "$programs/runsc")" "$containerd/usr/bin/runsc"
}

install_kubernetes() {
	command -v micromamba >/dev/null ||
		fail "Kubernetes comes from conda-forge, which takes micromamba. Put micromamba on your PATH, then run make again."
	echo "Fetching Kubernetes $kubernetes_version, etcd and the CNI plugins into $conda"
	rm -rf "$conda"
	micromamba create -q -y -p "$conda" --override-channels -c conda-forge \
		kubernetes-{server,node,client}=$kubernetes_version etcd cni-plugins
	touch "$conda/complete"
}

# The package is only unpacked, since installing it would start a containerd for the whole machine.
install_containerd() {
	command -v apt-get >/dev/null || fail "The test cluster takes containerd from a Debian package, and this machine has no apt-get."
	rm -rf "$containerd"
	mkdir "$containerd"
	(
		cd "$containerd"
		download() { apt-get download -qq -o APT::Sandbox::User="$(id -un)" containerd; }
		download || { apt-get update -qq && download; }
		dpkg -x containerd_*.deb .
		rm containerd_*.deb
		touch complete
	)
}
