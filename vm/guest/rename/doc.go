// Package rename lets programs rename the folders of an overlay's lower layers.
//
// An overlay in a user namespace refuses that with EXDEV, and a fork's whole workspace
// starts out in such layers. So the kernel is told to hold each rename until this package
// has seen it. If the folder cannot be renamed, its content is first moved to one that
// can. The kernel then does the call itself, with the caller's rights.
//
// One goroutine hears the calls, and one more runs for each call that names a folder.
package rename
