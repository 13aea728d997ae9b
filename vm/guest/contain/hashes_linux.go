package contain

// HashFile implements guest.HashKeeper, as the host's kernel outlives this sandbox's boots.
func (*sandbox) HashFile() string { return "/var/tmp/cohort-hashes" }
