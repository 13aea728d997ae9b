# The node's network: a bridge for pods, and no route out. Nothing enforces a NetworkPolicy.

# The Go package knows these two as well.
node_ip=10.88.0.1
service_ip=10.96.0.1

make_network() {
	# Past this point no process inherits the way out.
	touch /run/outside
	mount --bind /proc/self/fd/3 /run/outside
	exec 3<&-

	ip link set lo up
	# With this the API server answers where pods are told to look, and no kube-proxy is needed.
	ip address add "$service_ip/32" dev lo
	ip link add pods type bridge
	ip address add "$node_ip/22" dev pods
	ip link set pods up
	mkdir cni
	cat >cni/pods.conflist <<-E
		{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "isGateway": true,
		  "ipam": {"type": "host-local", "subnet": "10.88.0.0/22", "routes": [{"dst": "0.0.0.0/0"}]}}]}
	E
}

# Makes a port on this machine's loopback lead to one on the node's.
# socat's buffer must stay small: a write that blocks stops both directions, and a busy exec stream then hangs.
publish_port() {
	local outer=$1 inner=$2 socket=/run/port-$1.sock
	start relay socat "UNIX-LISTEN:$socket,fork,backlog=128" "TCP:127.0.0.1:$inner,nodelay"
	start relay nsenter --net=/run/outside \
		socat "TCP-LISTEN:$outer,bind=127.0.0.1,reuseaddr,fork,nodelay,backlog=128" "UNIX:$socket"
}
