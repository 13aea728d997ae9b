# The guest's side of sync.go. Arguments: the step, and the folder of Cohort's records.
# It starts no program for a file that is new or unchanged, as each is slow under emulation.
set -eu
cd
step=$1 state=./$2 next=./$2/next

case $step in
look) # Prints the record on one line, and then those of the names on its input that are no files.
	record=
	[ ! -f "$state/record" ] || read -r record <"$state/record" || :
	printf '%s\n' "$record"
	while IFS= read -r name; do
		[ -f "./$name" ] || printf '%s\n' "$name"
	done
	;;
fetch) # Prints a tar of those of the paths on its input that are files.
	found=$(while IFS= read -r name; do [ ! -f "$name" ] || printf '%s\n' "$name"; done)
	[ -n "$found" ] || exit 0
	set -f
	IFS='
'
	# GNU tar ends with 1 if a file changes meanwhile, which the checks find too.
	tar -chf - $found || [ $? = 1 ]
	;;
put) # Unpacks the new files, and replaces or deletes the others if they are still as they were fetched.
	rm -rf "$next"
	tar -xmf -
	[ ! -s "$next/checks" ] || sha256sum -c "$next/checks" >/dev/null || { [ $? = 1 ] && exit 75; exit 1; }
	failed=
	while IFS=/ read -r staged name; do
		mv -fT "$next/$staged" "./$name" || failed=yes
	done <"$next/moves"
	while IFS= read -r name; do
		rm -f "./$name" || failed=yes
		case $name in */*) rmdir -p "./${name%/*}" 2>/dev/null || : ;; esac
	done <"$next/deletions"
	[ -z "$failed" ] || exit 1
	mv -f "$next/record" "$state/record"
	set -- "$next"
	while read -r hash; do [ -z "$hash" ] || set -- "$@" "$state/given/$hash"; done <"$next/unused"
	rm -rf "$@"
	;;
esac
