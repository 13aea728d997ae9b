#!/bin/sh
# Prints the path of a runsc that has mount namespaces: runsc.sh FOLDER
#
# Debian 12's has none, so no sandbox can have a root of its own in a pod on it. Where
# the installed one is that old, this unpacks Debian 13's into FOLDER, once.
set -eu
if installed=$(command -v runsc) && "$installed" --version | grep -Eq '20(2[4-9]|[3-9][0-9])[01][0-9][0-3][0-9]'; then
	echo "$installed"
	exit
fi
mkdir -p "$1"
cd "$1"
exec 9>lock
flock 9
if [ ! -x runsc ]; then
	rm -rf apt
	mkdir -p apt/lists/partial
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
	[ -n "$mirror" ] || { echo "apt knows no mirror of Debian. Run apt-get update, or install a runsc of 2024 or later." >&2 && exit 1; }
	echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >apt/sources.list
	apt() {
		apt-get -qq -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=/nonexistent -o Dir::State::Lists="$PWD/lists" \
			-o Dir::Cache="$PWD" -o Dir::State::status=/dev/null -o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)" "$@"
	}
	(cd apt && apt update && apt download runsc && dpkg -x runsc_*.deb .) >&2
	mv apt/usr/bin/runsc runsc
	rm -rf apt
fi
echo "$PWD/runsc"
