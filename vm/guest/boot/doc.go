// Package boot is PID 1 of a virtual machine. It loads the drivers, captures the
// network and waits for the host. It opens no disk before the first Setup, so a
// machine saved until then can go on with any disks of the same sizes.
//
// Its machine owns the mounts, and is called by guest.Services one call at a time.
// Goroutines serve DNS, redirected TCP, the proxy and the link's connections for
// as long as the machine runs.
package boot
