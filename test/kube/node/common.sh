# What the scripts on both sides of the namespaces use.

fail() {
	echo "$*" >&2
	exit 1
}

# Tries a command until it succeeds.
wait_for() {
	local deadline=$((SECONDS + 180)) output
	until output=$("$@" 2>&1); do
		((SECONDS < deadline)) || fail "Gave up waiting for: $*"$'\n'"$output"
		sleep .2
	done
}

has_only_cgroup2() { ! grep -qv '^0::' /proc/self/cgroup; }

# Prints where a hierarchy is mounted, given the second field of its line in /proc/self/cgroup.
cgroup_mount() {
	local name=${1#name=}
	echo "/sys/fs/cgroup/${name:-unified}"
}
