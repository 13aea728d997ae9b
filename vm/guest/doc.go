// Package guest is what a sandbox does for the host on every tier: terminals,
// commands, files and ports. What only a virtual machine needs is in boot, behind
// System, and outbound traffic is in capture.
//
// Services owns the table of terminals, and each terminal its ring of output. A
// terminal has one goroutine that reads its program and sends what the link has room
// for, and two more for the attached host's input and the rest of the output. One
// goroutine reaps every child, so nothing else in the process may wait for one.
// Nothing runs on a timer while the sandbox is idle.
package guest
