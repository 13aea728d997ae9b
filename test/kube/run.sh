# Runs a command with a cluster that lasts just as long.

run() {
	(($#)) || fail "usage: $0 run CMD..."
	if node_pid >/dev/null; then
		echo "Using the cluster that is up in $state. It stays up, so this machine is not checked for traces." >&2
		exec "$@"
	fi
	[ ! -e "$state" ] || fail "$state exists, but no cluster is up there. If it was a cluster's, run: $0 down"

	before=$(describe_machine)
	trap finish EXIT
	trap 'interrupt 129' HUP
	trap 'interrupt 130' INT
	trap 'interrupt 143' TERM
	up
	# A trap would wait for a command in the foreground. The group of its own is for interrupt.
	setsid env --default-signal "$@" &
	command_pid=$!
	wait "$command_pid"
}

interrupt() {
	if [ -n "${command_pid-}" ]; then
		kill -TERM -- "-$command_pid" 2>/dev/null || true
		wait "$command_pid" || true
	fi
	exit "$1"
}

finish() {
	local status=$?
	trap '' HUP INT TERM PIPE
	down
	check_no_traces "$before"
	exit "$status"
}
