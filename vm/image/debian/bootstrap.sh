# Writes the root as a tar on standard output, and leaves in /tmp/out what the
# host needs beside it. It runs as root in namespaces of its own, where /tmp is
# the build's scratch folder and this folder is /tmp/debian.
set -eu

# Trust Debian's keys alone, whatever else the host's apt trusts.
mkdir /tmp/keys
cp "$KEYRING" /tmp/keys/debian.gpg

# Reach the mirror as the host's apt does. None of this stays in the image.
apt-config dump --no-empty Acquire::http::Proxy Acquire::https::Proxy \
	Acquire::Check-Date Acquire::Check-Valid-Until >/tmp/host-apt.conf

exec mmdebstrap --verbose --mode=unshare --variant=apt --format=tar \
	--keyring=/tmp/keys --skip=check/signed-by --skip=cleanup/apt \
	--aptopt=/tmp/host-apt.conf --aptopt='Acquire::Retries "3"' --dpkgopt=force-unsafe-io \
	--setup-hook='cp -R /tmp/debian/files/. "$1"' \
	--customize-hook='chroot "$1" sh -c "$(cat /tmp/debian/customize.sh)"' \
	--customize-hook='mv "$1/tmp/out" /tmp/out' \
	trixie -
