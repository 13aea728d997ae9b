# The kubelet.

# Sandboxes request the CPUs that they are given, and tests want more of them at once than a small machine would admit.
advertised_cpus=128

start_kubelet() {
	cat >kubelet.yaml <<-E
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		address: $node_ip
		authentication: {x509: {clientCAFile: $state/cert.pem}, webhook: {enabled: false}}
		authorization: {mode: AlwaysAllow}
		cgroupDriver: cgroupfs
		maxPods: 250
		failSwapOn: false
		makeIPTablesUtilChains: false
		resolvConf: ""
		# Nothing answers there. Without one, each pod gets a warning among its events.
		clusterDNS: [$service_ip]
		volumePluginDir: /run/flex
		registryPullQPS: 0
		# How full this machine's disk is must not decide a test.
		imageGCHighThresholdPercent: 100
		evictionHard: {memory.available: 50Mi}
	E
	export -f pretend_cpus
	start kubelet unshare --mount --propagation unchanged bash -ec 'pretend_cpus "$0"; exec "$@"' "$advertised_cpus" \
		kubelet --config=kubelet.yaml --kubeconfig="$KUBECONFIG" --node-ip="$node_ip" --housekeeping-interval=30s
}

# The kubelet counts these folders. Only its own mount namespace has them, so pods see the real CPUs.
# They are empty, because it would write the CPUs of a topology into the pods' cpuset, which the kernel refuses.
pretend_cpus() {
	local system=/sys/devices/system
	mount --make-private /sys
	[ ! -d $system/node ] || mount -t tmpfs tmpfs $system/node
	mount -t tmpfs tmpfs $system/cpu
	echo "0-$(($1 - 1))" >$system/cpu/online
	seq -f "$system/cpu/cpu%g" 0 $(($1 - 1)) | xargs mkdir
}

# A new node is tainted until a controller has seen it ready.
node_takes_pods() {
	[ "$(kubectl get node node -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}')" = True ]
}
