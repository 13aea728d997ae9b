# Turns a minimal Debian into the default image. It runs inside the new root.
# progress.go follows the lines that start with "stage:".
set -eu
stage() { echo "stage: $1"; }
apt_get() { apt-get --yes -o APT::Status-Fd=3 -o Dpkg::Use-Pty=false "$@" 3>&1; }
mkdir /tmp/out

packages="
	bash-completion ca-certificates curl e2fsprogs fd-find file fish g++ gcc gh git
	git-lfs iproute2 jq kmod less libc6-dev locales make mount ncurses-term netbase
	nodejs npm openssh-client patch pkgconf procps python-is-python3 python3 python3-dev
	python3-pip python3-venv ripgrep rsync sudo tzdata unzip vim wget xz-utils zip zsh"
stage download
apt_get install --download-only $packages
stage install
apt_get install $packages

# The kernel's package is unpacked and not installed, which would bring a boot
# loader's tools. apt checks the download against the signed index.
stage kernel
cd /tmp
kernel=$(apt-cache depends "linux-image-cloud-$(dpkg --print-architecture)" |
	sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p')
release=${kernel#linux-image-}
apt_get -o APT::Sandbox::User=root download "$kernel"
stage modules
dpkg-deb --extract "$kernel"_*.deb kernel
mv "kernel/boot/vmlinuz-$release" out/vmlinuz
mv kernel/usr/lib/modules /usr/lib/
# Decompressing a module at each load is slow under emulation.
find /usr/lib/modules -name '*.ko.xz' -print0 | xargs -0 -n 64 -P "$(nproc)" xz --decompress
depmod "$release"
cp -al "/usr/lib/modules/$release" out/modules

stage settings
mv /etc/skel/.bashrc.cohort /etc/skel/.bashrc
useradd --create-home --uid 1000 --user-group --shell /bin/bash dev
chmod 0440 /etc/sudoers.d/dev
visudo --check --quiet
ln -s fdfind /usr/bin/fd
# The commonest locale. A sandbox compiles any other when it is first needed.
localedef --no-archive --inputfile en_US --charmap UTF-8 en_US.UTF-8
install -d -o dev -g dev /workspace
# An agent cannot answer a package's questions, and gathering them starts Perl.
echo 'debconf debconf/frontend select Noninteractive' | debconf-set-selections
rm /etc/apt/apt.conf.d/70debconf
rm /var/lib/man-db/auto-update # fish brings man-db, which would look for manuals after each package
rm -rf /usr/share/locale/*/ /usr/share/man/*/* # the base was unpacked without dpkg's filter

# Ask each package manager where it downloads from.
apt-get indextargets --format '$(REPO_URI)' | sort -u >out/apt
HOME=/tmp npm config get registry >out/npm
python3 -c 'from pip._internal.models.index import PyPI; print(PyPI.simple_url)' >out/pip

# Leave nothing of the host. The package lists stay, already parsed, so that
# the first apt-get install needs no update.
rm -f /etc/hostname /etc/apt/apt.conf.d/99mmdebstrap /etc/dpkg/dpkg.cfg.d/99mmdebstrap
: >/etc/resolv.conf
apt-get clean
touch -d yesterday /var/lib/dpkg/status /var/lib/apt/lists/*_* # a later time would be clamped, and the cache be stale
apt-cache gencaches
chmod -R a+rX out
