# Keeps the node from changing this machine. All of these mounts are in the node's own namespace.

isolate() {
	hostname node
	mount_own_cgroups
	mount_own_folders
	hide_global_settings
	# The kubelet's mounts must reach containers. The groups are new, so nothing reaches this machine.
	mount --make-rshared /
}

# A fresh mount starts at the cgroup namespace's root, and so shows none of this machine's other cgroups.
mount_own_cgroups() {
	local controllers dir
	umount --lazy /sys
	mount -t sysfs sysfs /sys
	if has_only_cgroup2; then
		mount -t cgroup2 cgroup2 /sys/fs/cgroup
		# Only a cgroup without processes can hand controllers down.
		mkdir /sys/fs/cgroup/init
		echo $$ >/sys/fs/cgroup/init/cgroup.procs
		return
	fi
	mount -t tmpfs tmpfs /sys/fs/cgroup
	while IFS=: read -r _ controllers _; do
		dir=$(cgroup_mount "$controllers")
		mkdir "$dir"
		case $controllers in
		'') mount -t cgroup2 cgroup2 "$dir" ;;
		name=*) mount -t cgroup -o "none,$controllers" cgroup "$dir" ;;
		*) mount -t cgroup -o "$controllers" cgroup "$dir" ;;
		esac
	done </proc/self/cgroup
}

# The programs write to fixed paths under /run and /var. Anywhere else on the root disk, a write fails.
mount_own_folders() {
	local dir
	mount --bind "$state" "$state"
	cd "$state"
	mount -t tmpfs tmpfs /run
	mkdir "$TMPDIR"
	for dir in var/lib var/log; do
		mkdir -p "$dir"
		mount --bind "$dir" "/$dir"
	done
	mount -o remount,bind,ro /
}

# The kubelet sets these sysctls, which no namespace contains, unless they have its values already.
hide_global_settings() {
	local name value
	while read -r name value; do
		echo "$value" >"/run/${name##*/}"
		mount --bind "/run/${name##*/}" "/proc/sys/$name"
	done <<-E
		kernel/keys/root_maxbytes 25000000
		kernel/keys/root_maxkeys 1000000
		kernel/panic 10
		kernel/panic_on_oops 1
		vm/overcommit_memory 1
		vm/panic_on_oom 0
	E
	# It would also take this machine's out-of-memory kills for its own.
	mount --bind /dev/null /dev/kmsg
}
