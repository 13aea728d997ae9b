# The arguments are those of a Move, and the pack comes on standard input.
to=$1 branch=$2 checkout=$3 settled=$4
shift 4
git index-pack --stdin >/dev/null
git update-ref refs/remotes/host/HEAD "$to"
hosts=$(existing "$to" "$@")
stay() { echo "$1" >&2; exit 1; }
say() { printf '%s\n' "$1"; } # echo would read the backslashes in a quoted name.
own() { tip=$1; shift; git rev-list --topo-order "$tip" "$@" --not $hosts; }
tree() { git rev-parse "$1^{tree}"; }
scratch() { GIT_AUTHOR_NAME=- GIT_AUTHOR_EMAIL=- GIT_COMMITTER_NAME=- GIT_COMMITTER_EMAIL=- git commit-tree --no-gpg-sign -m - -p "$2" "$1"; }
# pick FROM TO ONTO [DRIVER] prints the tree of ONTO with what happened between the other two, and then the paths that conflict.
pick() {
	git -c "merge.default=${4-text}" -c 'merge.onto.driver=git merge-file --ours %A %O %B' -c core.quotePath=true \
		merge-tree --write-tree --name-only --no-messages "$(scratch "$(tree "$3")" "$1")" "$2" 2>/dev/null
}
# yield FROM TO ONTO is a pick in which ONTO wins each conflict.
yield() (
	merged=$(pick "$@" onto) && { echo "$merged"; exit; }
	export GIT_INDEX_FILE="$(git rev-parse --git-path cohort-index)"
	trap 'rm -f "$GIT_INDEX_FILE"' EXIT
	git read-tree "$(say "$merged" | head -n 1)" &&
		say "$merged" | sed 1d | git --literal-pathspecs reset --quiet --no-refresh --pathspec-from-file=- "$3" && git write-tree
)
names() { git diff-tree -r --name-only --no-renames "$@"; }

current=$(git symbolic-ref --quiet HEAD) || current=HEAD
head=$(git rev-parse --quiet --verify HEAD) || head=
if [ -n "$branch" ] && [ "$branch" != "$current" ] && [ -z "$(own "$branch" 2>/dev/null)" ]; then
	git branch --quiet --force --no-track "${branch#refs/heads/}" "$to" 2>/dev/null || : # Another worktree may be on it.
fi
[ -n "$checkout" ] || exit 0
for state in rebase-merge rebase-apply MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD BISECT_LOG; do
	[ ! -e "$(git rev-parse --git-path $state)" ] || stay "it is in the middle of a merge, a rebase or the like"
done
commits=$([ -z "$head" ] || own "$head")
if [ "$checkout" != "$current" ]; then
	[ -z "$commits" ] && [ "$(git rev-parse "${branch:-$to}")" = "$to" ] || stay "it has commits of its own"
fi

# hostHas COMMIT tells whether the host has committed the work up to it.
hostHas() {
	worked=$(names "$base" "$1")
	[ -n "$worked" ] || return 1
	[ "$(pick "$base" "$1" "$to")" != "$(tree "$to")" ] || return 0
	# The user may have committed a later state of the same files.
	[ "$1" = "$head" ] && ! say "$worked" | grep -Fxvq -e "$(names "$base" "$to")" &&
		! git diff --name-only --no-renames "$to" -- | grep -Fxq -e "$worked"
}

# replay COMMIT puts it on top of $new, unless nothing is left of it.
replay() {
	overlaps=0
	picked=$(pick "$1^" "$1" "$new") || { overlaps=1 && $settled && picked=$(yield "$1^" "$1" "$new"); } || stay "its own commits conflict with yours"
	if [ "$picked" = "$(tree "$new")" ] && [ -n "$(names "$1^" "$1")" ]; then
		met=$((met + 1))
		return
	fi
	met=$((met + overlaps))
	field() { git log -1 --no-show-signature --date=raw --pretty="format:$2" "$1"; }
	new=$(field "$1" %B | GIT_AUTHOR_NAME=$(field "$1" %an) GIT_AUTHOR_EMAIL=$(field "$1" %ae) GIT_AUTHOR_DATE=@$(field "$1" %ad) \
		GIT_COMMITTER_NAME=$(field "$1" %cn) GIT_COMMITTER_EMAIL=$(field "$1" %ce) git commit-tree --no-gpg-sign -p "$new" "$picked")
}

new=$to met=0
if [ -n "$commits" ] && git merge-base --is-ancestor "$to" "$head" && [ "$(git merge-base "$head" $hosts)" = "$to" ]; then
	exit 0
elif [ -n "$commits" ]; then
	base=$(git merge-base "$head" $hosts) || stay "it has a history of its own"
	for commit in $commits; do
		if hostHas "$commit"; then
			met=$(own "$commit" | wc -l) hosts="$hosts $commit"
			break
		fi
	done
	[ -z "$(own "$head" --merges)" ] || stay "its own commits have a merge"
	[ "$(own "$head")" = "$(git rev-list --topo-order "$head" --not $hosts --remotes)" ] || stay "it has pushed its own commits"
	for commit in $(own "$head" --reverse); do replay "$commit"; done
fi

# The index moves first, with what is staged in it. A commit in between then undoes nothing of the user's.
for _ in 1 2 3 4 5 6 7 8 9 10; do [ -e "$(git rev-parse --git-path index.lock)" ] || break; sleep 0.2; done
staged=$(git write-tree 2>/dev/null) || stay "it has conflicts to resolve, or is busy"
if [ -n "$head" ] && [ "$staged" != "$(tree "$head")" ] && merged=$(pick "$head" "$(scratch "$staged" "$head")" "$new"); then
	git read-tree -i -m "$staged" "$merged"
elif ! git read-tree -i -m "${head:-$(git mktree </dev/null)}" "$new" 2>/dev/null; then
	names -z "${head:-$(git mktree </dev/null)}" "$new" | git --literal-pathspecs reset --quiet --pathspec-from-file=- --pathspec-file-nul "$new"
fi
reason="cohort: follow the host"
case $checkout in
"$current") git update-ref -m "$reason" HEAD "$new" "$head" ;;
HEAD) git update-ref -m "$reason" --no-deref HEAD "$new" ;;
*) git symbolic-ref -m "$reason" HEAD "$checkout" ;;
esac
echo "$met"
