package link

// With the argument SFTPCommand, cohort-guest serves SFTP on its standard streams.
const SFTPCommand = "sftp"

// GuestProgram names cohort-guest itself in a Command, on every tier.
const GuestProgram = "/proc/self/exe"
