# The guest's side of sync.go. Arguments: the step, and the folder of Cohort's records.
# It starts no program for a file that is new or unchanged, as each is slow under emulation.
set -eu
cd
step=$1 state=./$2 next=./$2/next
exists() { [ -e "$1" ] || [ -L "$1" ]; }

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
put) # Changes the files, if all are still as they were. Prints the names of those that it sets aside.
	rm -rf "$next"
	tar -xmf -
	[ ! -s "$next/checks" ] || sha256sum -c "$next/checks" >/dev/null || { [ $? = 1 ] && exit 75; exit 1; }
	while IFS= read -r name; do [ ! -f "./$name" ] || exit 75; done <"$next/absent"
	failed=
	while IFS=/ read -r staged name; do
		mv -fT "$next/$staged" "./$name" || failed=yes
	done <"$next/moves"
	while IFS= read -r name; do
		rm -f "./$name" || failed=yes
		case $name in */*) rmdir -p "./${name%/*}" 2>/dev/null || : ;; esac
	done <"$next/deletions"
	turn=1
	while exists "$state/replaced/$turn"; do turn=$((turn + 1)); done
	while IFS= read -r name; do
		# What has its name is in its way, and so is a file with the name of one of its folders.
		at=$name
		until exists "./$at" || [ "$at" = "${at%/*}" ]; do at=${at%/*}; done
		if exists "./$at" && { [ "$at" = "$name" ] || [ ! -d "./$at" ]; }; then
			to=$state/replaced/$turn/$at
			mkdir -p "${to%/*}"
			mv "./$at" "$to"
			printf '%s\n' "$at"
		fi
	done <"$next/additions"
	[ ! -s "$next/additions" ] || tar -xmf "$next/added.tar"
	[ -z "$failed" ] || exit 1
	mv -f "$next/record" "$state/record"
	IFS= read -r unused <"$next/unused"
	[ -z "$unused" ] || (cd "$state/given" && rm -f $unused) || :
	rm -rf "$next"
	;;
esac
