# The cluster's own cgroup in each hierarchy. The node sees these as the roots, and so can touch no other.

cgroup_prefix=cohort-cluster-

# With version 1 they lie under the caller's, whose limits then still hold.
# Version 2 gives no controllers to the child of a cgroup that has processes, unless that is the root.
cgroup_paths() {
	local controllers path name=$cgroup_prefix$number
	if has_only_cgroup2; then
		echo "/sys/fs/cgroup/$name"
		return
	fi
	while IFS=: read -r _ controllers path; do
		echo "$(cgroup_mount "$controllers")${path%/}/$name"
	done </proc/self/cgroup
}

make_cgroups() {
	local dir file
	cgroup_paths >"$state/cgroups"
	while read -r dir; do
		mkdir "$dir"
		# A new cpuset of version 1 is empty, and takes no process.
		[ -e "$dir/cpuset.effective_cpus" ] || continue
		for file in cpuset.cpus cpuset.mems; do cat "$dir/../$file" >"$dir/$file"; done
	done <"$state/cgroups"
}

join_cgroups() {
	local dir
	while read -r dir; do echo "$BASHPID" >"$dir/cgroup.procs"; done <"$state/cgroups"
}

remove_cgroups() {
	local dir
	while read -r dir; do
		[ ! -d "$dir" ] || find "$dir" -depth -type d -exec rmdir {} + || return
	done <"$state/cgroups"
}
