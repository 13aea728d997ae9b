# Checks that a cluster which is down has left nothing, and changed nothing, on this machine.
# Other programs run meanwhile, so each list leaves out what they change in the ordinary course of things.

# Takes what describe_machine printed before the cluster started.
check_no_traces() {
	local traces
	traces=$(
		set +e
		leftovers
		diff <(echo "$1") <(describe_machine) | sed -n 's/^</before:/p; s/^>/after: /p' | without_passing_cgroups
	) || true
	[ -z "$traces" ] || fail "This machine is not as it was before the cluster:"$'\n'"$traces"
	echo "The cluster is gone. No process, mount, cgroup or file is left, and the sysctls, firewall and other cgroups are as before."
}

leftovers() {
	[ ! -e "$state" ] || echo "file: $state"
	# Each process of the node is in its cgroups, and each mount namespace that has its mounts names its folder.
	grep -lsE "/$cgroup_prefix$number(/|\$| )" /proc/[0-9]*/cgroup | sed 's/^/process: /'
	grep -lsF -e " $state " -e " $state/" /proc/[0-9]*/mountinfo | sed 's/^/mount: /'
	find /sys/fs/cgroup -name "$cgroup_prefix$number" -printf 'cgroup: %p\n' 2>/dev/null
}

describe_machine() {
	sysctls | sed 's/^/sysctl /'
	firewall | sed 's/^/firewall /'
	ip -o link | awk '{print "device", $2}'
	kubernetes_files | sed 's/^/file /'
	other_cgroups | sed 's/^/cgroup /'
}

# Those that can be written, less the few that the kernel changes by itself.
sysctls() {
	find /proc/sys -type f -perm -0600 ! -name ns_last_pid ! -name perf_event_max_sample_rate ! -name tainted \
		! -name tcp_fastopen_key ! -name stat_refresh -print0 | sort -z | { xargs -0 grep -asH '' || true; }
}

# A kernel may have only one of the two kinds, and then the error is what must stay the same.
firewall() {
	{
		nft --stateless list ruleset || true
		iptables-save || true
		ip6tables-save || true
	} 2>&1 | sed '/^#/d; s/\[[0-9]*:[0-9]*\]//'
}

# The places where these programs write when nothing stops them.
kubernetes_files() {
	local path
	for path in /{etc,opt,run,var/lib,var/run,usr/libexec}/{cni,containerd,etcd,kubelet,kubernetes} /run/netns/cni-* /var/log/{containers,pods}; do
		[ ! -e "$path" ] || echo "$path"
	done
}

# Prints "FOLDER FILE VALUE" for the limits of each cgroup that is no test cluster's.
other_cgroups() {
	local file value names=(-false)
	for file in cgroup.subtree_control cgroup.clone_children cpu.{shares,cfs_quota_us,weight,max} cpuset.{cpus,mems} \
		memory.{limit_in_bytes,max} pids.max devices.list; do
		names+=(-o -name "$file")
	done
	{ find /sys/fs/cgroup -name "$cgroup_prefix*" -prune -o \( "${names[@]}" \) -print 2>/dev/null || true; } | sort |
		while read -r file; do
			mapfile -t value <"$file" && echo "${file%/*} ${file##*/} ${value[*]}"
		done 2>/dev/null || true
}

# Cgroups come and go with logins and services. One that only one side has counts only if its name is the kubelet's or containerd's.
without_passing_cgroups() {
	awk '
		$2 != "cgroup" || $3 ~ /kubepods|k8s\.io/ { print; next }
		{ lines[$3] = lines[$3] $0 "\n"; sides[$1, $3] }
		END { for (dir in lines) if (("before:", dir) in sides && ("after:", dir) in sides) printf "%s", lines[dir] }'
}
