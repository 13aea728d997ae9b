# Installs the packages that the arguments name, with the image's own package
# manager. It runs as root, in any POSIX shell.
set -e
has() { command -v "$1" >/dev/null; }

podman= docker=
for package; do
	shift
	case $package in
	podman | podman[=/:]* | podman-compose | podman-docker | buildah) podman=yes ;;
	docker.io | docker.io[=/:]*) docker=${docker:-yes} ;;
	docker) docker=all && continue ;;
	esac
	set -- "$@" "$package"
done

# Only a VM has this program. Elsewhere, whoever tries docker learns why it is not there.
if [ ! -x /run/cohort-guest ]; then
	[ "$docker" != all ] || has docker || {
		mkdir -p /usr/local/bin
		cat >/usr/local/bin/docker <<'END'
#!/bin/sh
echo 'Containers cannot run in this sandbox, which shares a kernel and may make no namespace.
For one in a VM, run this on the host: cohort up DIR --name NEW --backend qemu' >&2
exit 1
END
		chmod 755 /usr/local/bin/docker
	}
	docker=
fi

[ -n "$*$docker" ] || exit 0
if has apt-get; then
	# Debian only recommends what podman needs to run without root, and with a network.
	[ -z "$podman" ] || set -- "$@" aardvark-dns catatonit nftables passt uidmap
	apt-get update --error-on=any
	# Releases differ in how they split docker, and in what they call its parts.
	offered() { for name; do LC_ALL=C apt-cache policy "$name" | grep -q '^  Candidate: [0-9]' && echo "$name" && return; done; }
	[ "$docker" != all ] || set -- "$@" docker.io
	[ -z "$docker" ] || set -- "$@" $(offered docker-cli) $(offered docker-buildx) $(offered docker-compose-v2 docker-compose)
	DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends -- "$@"
elif has apk; then
	[ -z "$docker" ] || set -- "$@" docker docker-cli-compose
	apk add -- "$@"
elif has dnf; then
	[ -z "$docker" ] || set -- "$@" moby-engine docker-compose
	dnf install -y "$@"
else
	echo 'This image has no apt-get, apk or dnf. Build the packages into the image, or install them in setup.'
	exit 1
fi

# docker's init script would miss the runc that makes containers trust the sandbox's CA.
first='export PATH=/usr/local/sbin:$PATH'
[ ! -f /etc/default/docker ] || grep -qxF "$first" /etc/default/docker || echo "$first" >>/etc/default/docker

if [ -n "$docker" ]; then
	user=$(stat -c %U /workspace)
	if has usermod; then usermod -aG docker "$user"; else addgroup "$user" docker; fi
	/run/cohort-guest docker
fi

[ -n "$podman" ] || exit 0
mkdir -p /etc/containers/containers.conf.d /var/lib/containers/users
chmod 1777 /var/lib/containers/users
# There is no systemd. pasta would copy the sandbox's address, which has no gateway.
cat >/etc/containers/containers.conf.d/50-cohort.conf <<'END'
[containers]
log_driver = "k8s-file"

[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"

[network]
firewall_driver = "nftables"
pasta_options = ["--ipv4-only", "--address", "10.0.2.100", "--netmask", "24", "--gateway", "10.0.2.2"]
END
# An overlay cannot be written on another, and this folder lies outside the root's.
[ -e /etc/containers/storage.conf ] || cat >/etc/containers/storage.conf <<'END'
[storage]
driver = "overlay"
runroot = "/run/containers/storage"
graphroot = "/var/lib/containers/storage"
rootless_storage_path = "/var/lib/containers/users/$UID"
END
