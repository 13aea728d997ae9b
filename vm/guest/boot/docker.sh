# Becomes Docker's daemon, which serves the socket on descriptor 3. It runs as root, in any POSIX shell.
chgrp docker /run/docker.sock
echo $$ >/run/docker-ssd.pid # for `service docker`

# An overlay cannot be written on another, and this folder lies outside the root's.
mkdir -p /var/lib/docker /var/lib/containers/docker /etc/docker
[ -n "$(ls -A /var/lib/docker)" ] || mount --bind /var/lib/containers/docker /var/lib/docker

# Containers count as the sandbox's programs, so they cannot take the guest's reserve.
[ -s /etc/docker/daemon.json ] || echo '{"cgroup-parent": "/programs/more/docker"}' >/etc/docker/daemon.json

# The daemon would start containerd itself, but give up on it sooner than an emulated machine needs.
if [ ! -S /run/containerd/containerd.sock ]; then
	containerd 3>&- &
	while [ ! -S /run/containerd/containerd.sock ] && kill -0 $!; do sleep 0.2; done
fi
LISTEN_PID=$$ LISTEN_FDS=1 exec dockerd --host fd://
