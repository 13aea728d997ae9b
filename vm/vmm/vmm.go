// Package vmm is what the QEMU and Firecracker back ends share: machines'
// folders, disks, saved memory, warm templates and VMM processes. A Driver adds
// how to talk to one VMM.
//
// All state is on disk, so that a later process can take over at any instant:
//
//	images/ID/        the state folder's own copy of an image
//	volumes/KEY       a read-only disk, made from a folder of the host's
//	templates/KEY/    the memory of a guest that has booted and seen no project
//	self-test.json    the result of the latest self-test
//	machines/ID/      see folder
//
// Each Machine has a goroutine that waits for its VMM to end, one that follows its
// guard, up to two that resume it after a full disk, and one that tidies its files. Each VMM has two companion
// processes: its guard (see diskguard), and one that drains its output into files of bounded size.
package vmm
