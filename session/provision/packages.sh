# Installs the packages that the arguments name, with the image's own package
# manager. It runs as root, in any POSIX shell.
set -e
has() { command -v "$1" >/dev/null; }

podman=
for package; do
	case $package in podman | podman[=/:]* | podman-compose | podman-docker | buildah) podman=yes ;; esac
done

if has apt-get; then
	# Debian only recommends what podman needs to run without root, and with a network.
	[ -z "$podman" ] || set -- "$@" aardvark-dns catatonit nftables passt uidmap
	apt-get update --error-on=any
	DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends -- "$@"
elif has apk; then
	apk add -- "$@"
elif has dnf; then
	dnf install -y "$@"
else
	echo 'This image has no apt-get, apk or dnf. Build the packages into the image, or install them in setup.'
	exit 1
fi

# docker's init script would miss the runc that makes containers trust the sandbox's CA.
first='export PATH=/usr/local/sbin:$PATH'
[ ! -f /etc/default/docker ] || grep -qxF "$first" /etc/default/docker || echo "$first" >>/etc/default/docker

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
