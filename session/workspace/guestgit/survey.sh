# Prints what each repository in the workspace holds, ignored or not, one fact a line.
# The arguments are commits that exist elsewhere.
#
# `cohort rm` waits for this, and an emulated guest takes tens of milliseconds to start
# a process. So the shell does what it can by itself, and splits text only at line ends.
set -f
IFS='
'

# say KIND TEXT prints each line of a text as a fact. echo would read its backslashes.
say() { printf "$1 %s\n" $2; }

gitDirs() {
	find . -name .git -prune -print || : # It may not read every folder.
	[ ! -d .git/modules ] || find .git/modules -type d -name objects -prune | sed 's,/objects$,,' # of submodules that are not checked out too
}

# facts DIR is for the checkout in a folder.
facts() (
	cd "$1" 2>/dev/null || exit 0
	say checkout "$1"
	set -- $(git rev-parse --git-dir --quiet --verify HEAD)
	[ -z "${2-}" ] || say head "$2"
	for state in rebase-merge=rebase rebase-apply=rebase MERGE_HEAD=merge CHERRY_PICK_HEAD=cherry-pick REVERT_HEAD=revert; do
		[ ! -e "${1-}/${state%=*}" ] || say unfinished "${state#*=}"
	done
	status=$(git status --porcelain=v2 --no-renames --untracked-files=all --ignored=matching --ignore-submodules=all) || echo unreadable
	say status "$status"
)

own() { git --git-dir="$dir" --work-tree=. "$@"; }

# tips prints each commit that something in the repository names, with that name.
tips() {
	for ref in $refs; do
		case $ref in
		*" refs/stash") own log --walk-reflogs --no-show-signature --format='%H %gd' refs/stash -- ;;
		"commit "*) printf '%s\n' "${ref#commit }" ;;
		esac
	done
	for line in $worktrees; do
		case $line in "HEAD "*[1-9a-f]*) echo "${line#HEAD } HEAD" ;; esac
	done
	# A checkout leaves the commits of a detached HEAD on no ref.
	case $moves in *"checkout: "*) ;; *) return 0 ;; esac
	for left in $(printf '%s\n' "$moves" | sed -n 's/^checkout: moving from \([0-9a-f]\{40,\}\) to .*/\1/p' | sort -u); do
		if [ -z "$(own for-each-ref --count=1 --contains "$left")" ] && own cherry HEAD "$left" | grep -q '^+'; then echo "$left $left"; fi
	done 2>/dev/null
}

isUntouchedClone() {
	cloned=false
	for move in $moves; do
		case $move in clone:*) cloned=true ;; checkout:*) ;; *) return 1 ;; esac
	done
	$cloned
}

repository() (
	dir=$1
	shift
	say repository "${dir%/.git}"
	refs=$(own for-each-ref --format='%(if)%(*objectname)%(then)%(*objecttype) %(*objectname)%(else)%(objecttype) %(objectname)%(end) %(refname)') &&
		worktrees=$(own worktree list --porcelain) || { echo unreadable; exit 0; }
	# The full stop keeps a move that has no message from being split away.
	moves=$(own log --walk-reflogs --no-show-signature --format=%gs. HEAD -- 2>/dev/null) || :
	tips=$(tips)
	say tip "$tips"
	# What a remote on another machine has is not lost with this one.
	remotes=$(own config --get-regexp '^remote\..*\.url$' | sed -n '/ file:/d; s,^remote\.\([^ ]*\)\.url [^/]*:.*,--remotes=\1,p')
	# So is all of a clone in which nothing has been done, tags too.
	[ -z "$remotes" ] || ! isUntouchedClone || tips=
	only=$({
		for tip in $tips; do echo "${tip%% *}"; done
		for commit in $(GIT_DIR=$dir GIT_WORK_TREE=. existing "$@"); do echo "^$commit"; done
	} | own rev-list --stdin --not $remotes) || echo unreadable
	say only "$only"
	case $dir in */.git) facts "${dir%/.git}" ;; esac
	# The first is the repository's own, and gitDirs finds those in the workspace.
	for line in ${worktrees#*"$IFS"}; do
		case $line in "worktree $top"/*) ;; "worktree "*) facts "${line#worktree }" ;; esac
	done
)

top=$(pwd -P)
for dir in $(gitDirs 2>/dev/null); do
	# A file that leads nowhere holds nothing. A name with a line break is not found, and so is unreadable.
	if [ -d "$dir/objects" ] || [ ! -e "$dir" ] || own rev-parse 2>/dev/null; then
		repository "$dir" "$@" </dev/null
	fi
done
