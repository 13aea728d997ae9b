# etcd, the API server, the controllers and the scheduler.

start_api_server() {
	make_credentials
	start etcd etcd --data-dir=etcd --unsafe-no-fsync --log-level=warn \
		--listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379
	# A test restarts it by killing it.
	keep_running apiserver with_pid_file apiserver.pid kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
		--advertise-address="$node_ip" --secure-port=443 --service-cluster-ip-range="$service_ip/24" \
		--tls-cert-file=cert.pem --tls-private-key-file=key.pem --token-auth-file=tokens.csv --authorization-mode=RBAC \
		--service-account-issuer=https://kubernetes.default.svc \
		--service-account-key-file=cert.pem --service-account-signing-key-file=key.pem \
		--kubelet-client-certificate=cert.pem --kubelet-client-key=key.pem --kubelet-preferred-address-types=InternalIP
	publish_port "$api_port" 443
}

with_pid_file() (
	echo "$BASHPID" >"$1"
	exec "${@:2}"
)

start_controllers() {
	local alone=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0)
	start controller-manager kube-controller-manager "${alone[@]}" --kube-api-qps=200 --kube-api-burst=400 \
		--service-account-private-key-file=key.pem --root-ca-file=cert.pem --flex-volume-plugin-dir=/run/flex
	start scheduler kube-scheduler "${alone[@]}"
}

# One key serves every purpose, and all of the cluster's own parts are the administrator.
make_credentials() {
	local token
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN=cohort-test \
		-addext "subjectAltName=IP:127.0.0.1,IP:$node_ip,IP:$service_ip" -keyout key.pem -out cert.pem
	token=$(openssl rand -hex 16)
	echo "$token,admin,admin,system:masters" >tokens.csv
	kubeconfig 443 "$token" >"$KUBECONFIG"
	kubeconfig "$api_port" "$token" >admin.kubeconfig
}

kubeconfig() {
	cat <<-E
		apiVersion: v1
		kind: Config
		current-context: test
		contexts: [{name: test, context: {cluster: test, user: admin}}]
		clusters: [{name: test, cluster: {server: "https://127.0.0.1:$1", certificate-authority-data: $(base64 -w0 cert.pem)}}]
		users: [{name: admin, user: {token: "$2"}}]
	E
}
