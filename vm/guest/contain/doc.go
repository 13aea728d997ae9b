// Package contain is PID 1 of a sandbox that is no virtual machine of Cohort's.
// The host, or its container engine, has made the root and the namespaces. What is
// left is to capture the network, to give up the powers that this took, and to serve.
//
// Its sandbox is called by guest.Services one call at a time. Goroutines serve DNS,
// redirected TCP, the proxy and the link's connections for as long as the process lives.
package contain
