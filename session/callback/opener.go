package callback

import _ "embed"

// Opener is the command, for $BROWSER, by which a guest's programs open a link.
const Opener = "cohort-open"

//go:embed open.sh
var openerScript string

// InstallOpener is the command that puts Opener on a guest's PATH, also as xdg-open if there is none.
func InstallOpener() []string {
	const script = `mkdir -p ~/.local/bin; cd ~/.local/bin
if [ "$(cat "$1" 2>/dev/null)" != "$(printf %s "$2")" ] || [ ! -x "$1" ]; then printf %s "$2" >"$1"; chmod 755 "$1"; fi
command -v xdg-open >/dev/null || ln -s "$1" xdg-open`
	return []string{"sh", "-ec", script, "cohort", Opener, openerScript}
}

// ReadOpened is the command that prints the link that Opener has lately been given, if any.
func ReadOpened() []string {
	return []string{"find", "/tmp/.cohort-opened", "-mmin", "-10", "-exec", "cat", "{}", "+"}
}
