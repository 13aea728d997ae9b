// Package reserve keeps some of a sandbox's memory, processes, terminals and disk from
// its programs, so that a user can get in and get the work out when they hold the rest.
//
// Programs run at one of three levels, and the guest outside them all. Each level
// holds the one before it and has a step more room. A program starts at the first
// level that has room, and Cohort's own commands at the last.
//
// A program that is root in a virtual machine can undo all of this. It harms only its
// own sandbox by that, as the host's limits are apart from these.
//
// A Disk has one goroutine, which refills its reserve, and a Watchdog has one for life.
package reserve
