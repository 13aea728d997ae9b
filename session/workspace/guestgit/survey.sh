# Prints what each repository in the workspace holds, ignored or not, one fact a line.
# The arguments are commits that exist elsewhere.
gitDirs() {
	find . -name .git -prune -print
	find .git/modules -type d -name objects -prune | sed 's,/objects$,,' # of submodules that are not checked out too
}

# facts DIR is for the checkout in a folder.
facts() (
	cd "$1" 2>/dev/null || exit 0
	echo "checkout $1"
	! git rev-parse --quiet --verify HEAD >/dev/null || echo "head $(git rev-parse HEAD)"
	for state in rebase-merge=rebase rebase-apply=rebase MERGE_HEAD=merge CHERRY_PICK_HEAD=cherry-pick REVERT_HEAD=revert; do
		[ ! -e "$(git rev-parse --git-path "${state%=*}")" ] || echo "unfinished ${state#*=}"
	done
	status=$(git status --porcelain=v2 --no-renames --untracked-files=all --ignored=matching --ignore-submodules=all) || echo unreadable
	echo "$status" | sed 's/^/status /'
)

repository() (
	dir=$1
	shift
	echo "repository ${dir%/.git}"
	own() { git --git-dir="$dir" --work-tree=. "$@"; }
	refs=$(own for-each-ref --format='%(if)%(*objectname)%(then)%(*objecttype) %(*objectname)%(else)%(objecttype) %(objectname)%(end) %(refname)') &&
		worktrees=$(own worktree list --porcelain) || { echo unreadable; exit 0; }
	moves=$(own log --walk-reflogs --no-show-signature --format=%gs HEAD -- 2>/dev/null) || :
	tips=$(
		echo "$refs" | sed -n '/ refs\/stash$/d; s/^commit //p'
		! own rev-parse --quiet --verify refs/stash >/dev/null || own log --walk-reflogs --no-show-signature --format='%H %gd' refs/stash --
		echo "$worktrees" | sed -n '/^HEAD 0*$/d; s/^HEAD \(.*\)/\1 HEAD/p'
		# A checkout leaves the commits of a detached HEAD on no ref.
		for left in $(echo "$moves" | sed -n 's/^checkout: moving from \([0-9a-f]\{40,\}\) to .*/\1/p' | sort -u); do
			if [ -z "$(own for-each-ref --count=1 --contains "$left")" ] && own cherry HEAD "$left" | grep -q '^+'; then echo "$left $left"; fi
		done 2>/dev/null
	)
	echo "$tips" | sed 's/^/tip /'
	# What a remote on another machine has is not lost with this one.
	remotes=$(own config --get-regexp '^remote\..*\.url$' | grep -v ' file:' | sed -n 's,^remote\.\([^ ]*\)\.url [^/]*:.*,--remotes=\1,p')
	# So is all of a clone in which nothing has been done, tags too.
	[ -z "$remotes" ] || ! echo "$moves" | grep -q '^clone:' || echo "$moves" | grep -qv '^clone:\|^checkout:' || tips=
	only=$({ echo "$tips" | cut -d' ' -f1; GIT_DIR=$dir GIT_WORK_TREE=. existing "$@" | sed 's/^/^/'; } | grep . | own rev-list --stdin --not $remotes) || echo unreadable
	echo "$only" | sed 's/^/only /'
	case $dir in */.git) facts "${dir%/.git}" ;; esac
	echo "$worktrees" | sed -n '1d; s/^worktree //p' | while IFS= read -r tree; do
		case $tree in "$top"/*) ;; *) facts "$tree" ;; esac
	done
)

top=$(pwd -P)
gitDirs 2>/dev/null | while IFS= read -r dir; do
	# A file that leads nowhere holds nothing. A name with a line break is not found, and so is unreadable.
	if [ -d "$dir/objects" ] || [ ! -e "$dir" ] || git --git-dir="$dir" --work-tree=. rev-parse 2>/dev/null; then
		repository "$dir" "$@" </dev/null
	fi
done
