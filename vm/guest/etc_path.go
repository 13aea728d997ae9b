package guest

// localBinProfile sorts after the profile that restores an image's own PATH.
const localBinProfile = "/etc/profile.d/01-cohort-local-bin.sh"

// KeepLocalBin gives login shells ~/.local/bin, where agents and toolchains go. /etc/profile
// resets PATH, and a ~/.profile that adds it back may be missing or the user's own.
func (e Etc) KeepLocalBin() error {
	return e.Provide(localBinProfile, `case :$PATH: in *:"$HOME"/.local/bin:*) ;; *) PATH=$HOME/.local/bin:$PATH ;; esac`+"\n", 0o644)
}
