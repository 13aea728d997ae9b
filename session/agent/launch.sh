# Runs an agent with the environment of a login shell, so that it finds the user's tools.
# Arguments: a pattern, a count, the command. Unless the pattern is empty or
# matches a file in the home folder, that many words are dropped from the end.
pattern=$1 optional=$2
shift 2
matches() { [ -e "$1" ]; }
if [ -n "$pattern" ] && ! matches "$HOME"/$pattern; then
	kept=$(($# - optional))
	for word; do
		shift
		[ $((kept -= 1)) -lt 0 ] || set -- "$@" "$word"
	done
fi

# An agent that Ctrl-Z suspends is continued at once, as its pane has no shell to type fg in.
exec "$(command -v bash || echo sh)" -lc 'PATH=$HOME/.local/bin:$PATH
[ -t 0 ] || exec "$@"
set -m
"$@"
status=$?
resume() {
	case $status in 147 | 148) fg >/dev/null ;; *) exit $status ;; esac
	status=$?
	resume # A stopped job would break out of a loop.
}
resume' cohort "$@"
