package contain

// HashFile implements guest.HashKeeper, as a fork of this sandbox has its disk but not its memory.
func (*sandbox) HashFile() string { return "/var/tmp/cohort-hashes" }
