# Links an agent's program into ~/.local/bin, and writes the files that are missing.
# Arguments: name, program, volume, copy, whether it signs in, that credential's file, the
# command that signs out, then pairs of a file's name and its text.
set -eu
name=$1 program=$2 package=$3 part=$4 copy=${4%.part} signs_in=$5 credential=./$6 logout=$7
shift 7
cd

if [ -n "$program" ]; then
	if [ -x "$package/$program" ]; then
		[ ! -e "$copy" ] || rm -rf "$copy"
	else
		if [ -e "$part/whole" ]; then
			rm -rf "$copy"
			mv "$part" "$copy"
		fi
		package=$copy
		[ -x "$package/$program" ] || exit 3
	fi
	# A program that the user has put there stays.
	link=.local/bin/$name
	case $(readlink "$link" || :) in "$copy"/* | /opt/cohort/*) rm "$link" ;; esac
	if [ ! -e "$link" ]; then
		mkdir -p .local/bin
		ln -sf "$package/$program" "$link"
	fi
fi

umask 077
# The disk says which way it was left, as a restore can bring back either.
mark=.cohort-signs-in-$name
if $signs_in; then
	! grep -qs cohort_lease_ "$credential" || rm "$credential"
	: >"$mark"
elif [ -e "$mark" ]; then
	[ ! -f "$credential" ] || rm "$credential"
	sh -c "$logout"
	rm "$mark"
fi

# The credential's file may have a lease that another has replaced.
is_outdated() { [ "./$1" = "$credential" ] && grep -qs cohort_lease_ "./$1" && [ "$(cat "./$1")" != "$(printf %s "$2")" ]; }
while [ $# -gt 0 ]; do
	if [ ! -e "$1" ] && [ ! -L "$1" ] || is_outdated "$1" "$2"; then
		case $1 in */*) mkdir -p "./${1%/*}" ;; esac
		printf %s "$2" >"./$1.new"
		mv "./$1.new" "./$1"
	fi
	shift 2
done
