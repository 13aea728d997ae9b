package image

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"cohort/vm/problem"
)

// knownFailures pairs what the tools print with its cause and the way out.
var knownFailures = []struct {
	signs         []string
	cause, wayOut string
}{
	{
		[]string{"No space left on device", "enough free space", syscall.ENOSPC.Error()},
		"the cache's disk is full",
		"The build needs 4 GB. Free some, or set COHORT_CACHE to a folder on another disk",
	},
	{
		[]string{"NO_PUBKEY", "Missing key"},
		"this host has no key that signs Debian 13",
		"Upgrade debian-archive-keyring, or install Debian's own package of that name",
	},
	{
		[]string{"Failed to fetch"},
		"a download failed",
		"Check the network and try again. Behind a proxy, set http_proxy or apt's Acquire::http::Proxy",
	},
	{
		[]string{"unshare syscall failed", "unshare() failed", "newuidmap", "mount: "},
		"this host or container refuses user or mount namespaces",
		"Allow them, or copy a cache that was built elsewhere and set COHORT_CACHE to it",
	},
	{
		[]string{"': Permission denied"},
		"programs may not run from the cache's disk",
		"If it is mounted noexec, set COHORT_CACHE to a folder on another disk",
	},
}

// explain gives a failed build's cause, the tools' last lines and the way out.
func explain(err error, lastLines []string) error {
	var detail string
	for _, line := range lastLines {
		detail += "\n  " + line
	}
	for _, known := range knownFailures {
		if slices.ContainsFunc(known.signs, func(sign string) bool { return strings.Contains(err.Error()+detail, sign) }) {
			return problem.New("cannot build the image: %s%s", known.cause, detail).Hint("%s", known.wayOut)
		}
	}
	// An exit status says less than the first complaint, from which the rest follow.
	complaint := slices.IndexFunc(lastLines, func(line string) bool { return strings.HasPrefix(line, "E: ") })
	if complaint >= 0 && errors.As(err, new(*exec.ExitError)) {
		err = errors.New(strings.TrimPrefix(lastLines[complaint], "E: "))
	}
	return fmt.Errorf("cannot build the image: %w%s", err, detail)
}
