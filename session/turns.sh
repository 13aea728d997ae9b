# Keeps what an agent's last turns did to /workspace, in a repository of its own.
# A turn is a commit of the files after it, whose parent has those before.
# Arguments: "begin PANE", "end PANE", "undo" or "redo".
set -eu
kept=10
own=$(git rev-parse --absolute-git-dir 2>/dev/null) || own=
export GIT_DIR=/var/tmp/cohort-turns GIT_WORK_TREE=$PWD
export GIT_AUTHOR_NAME=Cohort GIT_AUTHOR_EMAIL= GIT_COMMITTER_NAME=Cohort GIT_COMMITTER_EMAIL=
if [ ! -d "$GIT_DIR" ]; then
	git init --quiet
	# With the project's index and objects, only changed files are read and stored.
	if [ -f "$own/index" ]; then
		echo "$own/objects" >"$GIT_DIR/objects/info/alternates"
		cp -p "$own/index" "$GIT_DIR/index"
	fi
fi

files() {
	rm -f "$GIT_DIR/index.lock" # Only a killed run can have left it.
	git add --all --ignore-errors 2>/dev/null || :
	git write-tree
}
newest_first() { git for-each-ref --sort=-version:refname --format='%(refname:lstrip=2)' "refs/$1"; }
forget() { while read -r turn; do git update-ref -d "refs/$1/$turn"; done; }

# replay TURN FROM TO [-R] changes all of a turn's files or none.
replay() {
	[ -n "$1" ] || exit 3
	turn=refs/$2/$1
	git diff-tree --patch --binary "$turn^" "$turn" | git apply --whitespace=nowarn ${4-} || exit 4
	git update-ref "refs/$3/$1" "$turn"
	git diff-tree -r --name-only "$turn^" "$turn" | wc -l
	git update-ref -d "$turn"
}

case $1 in
begin) git update-ref "refs/begun/$2" "$(files)" ;;
end)
	before=$(git rev-parse --verify "refs/begun/$2") after=$(files)
	git update-ref -d "refs/begun/$2"
	[ "$before" != "$after" ] || exit 0
	last=$(newest_first done | head -n 1)
	git update-ref "refs/done/$((last + 1))" "$(git commit-tree -m after -p "$(git commit-tree -m before "$before")" "$after")"
	newest_first undone | forget undone
	newest_first done | tail -n +$((kept + 1)) | forget done
	git -c gc.autoDetach=false gc --auto --quiet --prune=now
	;;
undo) replay "$(newest_first done | head -n 1)" done undone -R ;;
redo) replay "$(newest_first undone | tail -n 1)" undone done ;;
esac
