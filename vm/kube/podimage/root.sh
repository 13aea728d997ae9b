# Writes Debian's files for the pod as a tar on standard output. It runs as
# image.Cache.Bootstrap describes, with ARCH and QEMU set. The packages are only
# unpacked, so none of their programs runs and any host can make any architecture.
set -eu

# The keys and the way to the mirror are those of the default image's recipe.
mkdir /tmp/keys
cp "$KEYRING" /tmp/keys/debian.gpg
apt-config dump --no-empty Acquire::http::Proxy Acquire::https::Proxy \
	Acquire::Check-Date Acquire::Check-Valid-Until >/tmp/host-apt.conf

exec mmdebstrap --verbose --mode=unshare --variant=extract --format=tar --architectures="$ARCH" \
	--keyring=/tmp/keys --skip=check/signed-by --skip=check/qemu \
	--aptopt=/tmp/host-apt.conf --aptopt='Acquire::Retries "3"' \
	--include="base-files,coreutils,dash,e2fsprogs,grep,sed,tar,$QEMU" \
	trixie -
