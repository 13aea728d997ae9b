# Starts, enters and ends the node. Every process of the cluster is in one PID namespace, and ends with its first.

up() {
	installed || fail "The cluster's programs are missing. Run: $0 install"
	[ ! -e "$state" ] || fail "$state exists. If it is a cluster's, run: $0 down"
	mkdir -m 700 "$state"
	make_cgroups
	mkdir "$state/log"
	# The node runs from a copy, so the checkout may change while it is up.
	cp -r "$here/node" "$state/node"
	ln -s "$conda/bin/kubectl" "$state/kubectl"
	local api_port registry_port
	api_port=$(free_port $((20000 + number % 5000)))
	registry_port=$(free_port $((25000 + number % 5000)))
	cat >"$state/environment" <<-E
		PATH=$conda/bin:$containerd/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin
		HOME=$state
		TMPDIR=/run/tmp
		KUBECONFIG=$state/node.kubeconfig
		CONTAINERD_NAMESPACE=k8s.io
		state=$state
		cni_plugins=$conda/lib/cni
		api_port=$api_port
		registry_port=$registry_port
	E
	echo "127.0.0.1:$registry_port" >"$state/registry"

	start_node </dev/null >"$state/log/init" 2>&1 &
	local starter=$!
	disown
	echo "$starter" >"$state/unshare.pid"
	until [ -e "$state/ready" ]; do
		if [ ! -e "/proc/$starter" ]; then
			tail -n 15 "$state"/log/* >&2
			fail "The cluster did not start."
		fi
		sleep .2
	done
	node_pid >"$state/node.pid"
	echo "The cluster is up after $SECONDS s: $state/kubectl --kubeconfig $state/admin.kubeconfig"
}

# Descriptor 3 is this machine's network namespace, in which the node opens its two loopback ports.
start_node() {
	local environment
	mapfile -t environment <"$state/environment"
	join_cgroups
	exec 3</proc/self/ns/net
	exec setsid env -i --default-signal "${environment[@]}" \
		unshare --net --mount --pid --uts --ipc --cgroup --propagation private --mount-proc --fork --kill-child \
		"$state/node/init"
}

free_port() {
	local port=$1
	while [ -n "$(ss -Hltn "sport = :$port")" ]; do port=$((port + 1)); done
	echo "$port"
}

# Prints the id of the node's first process, or fails if there is none. An id on file may be another's by now.
node_pid() {
	local starter
	starter=$(cat "$state/unshare.pid" 2>/dev/null) &&
		grep -qszxF "$state/node/init" "/proc/$starter/cmdline" &&
		pgrep -P "$starter"
}

enter() {
	local pid environment
	pid=$(node_pid) || fail "No cluster is up in $state."
	mapfile -t environment <"$state/environment"
	exec nsenter -t "$pid" --net --mount --pid --uts --ipc --cgroup env -i -C "$state" TERM="${TERM-}" "${environment[@]}" "$@"
}

down() {
	[ -e "$state" ] || return 0
	[ -e "$state/cgroups" ] || fail "$state is not a cluster's folder, so it stays."
	wait_for end_node
	rm -rf --one-file-system "$state"
}

# Fails until the cgroups are empty. A node that is only starting has no first process yet, and gets its kill at a later try.
end_node() {
	local pid
	if pid=$(node_pid); then
		kill -KILL "$pid"
		return 1
	fi
	remove_cgroups
}
