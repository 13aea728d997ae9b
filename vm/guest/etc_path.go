package guest

// localBinProfile sorts after the one that restores an image's own PATH, which it
// leaves alone while there is nothing to add.
const localBinProfile = `if [ -d "$HOME/.local/bin" ] || [ ! -e /etc/profile.d/00-cohort-image.sh ]; then
	case :$PATH: in *:"$HOME"/.local/bin:*) ;; *) PATH=$HOME/.local/bin:$PATH ;; esac
fi
`

// KeepLocalBin gives login shells ~/.local/bin, where agents and toolchains go. /etc/profile
// resets PATH, and a ~/.profile that adds it back may be missing or the user's own.
func (e Etc) KeepLocalBin() error {
	return e.Provide("/etc/profile.d/01-cohort-local-bin.sh", localBinProfile, 0o644)
}
