// Package gitpush reads which refs a git push over HTTP changes, and writes a
// refusal that git shows to its user. It holds no state.
package gitpush

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// MaxCommands bounds the bytes before the pack: about 10,000 refs.
const MaxCommands = 1 << 20

// ReplyType is the media type of a Refusal.
const ReplyType = "application/x-git-receive-pack-result"

// An Update is one ref that a push changes.
type Update struct {
	Ref     string // in full, as refs/heads/main
	Deletes bool
}

// A Push is what comes before the pack.
type Push struct {
	Updates      []Update
	capabilities []string
}

var (
	errMalformed = problem.New("the push is not in git's format").Hint("Push with git itself")
	objectName   = `(?:[[:xdigit:]]{40}|[[:xdigit:]]{64})`
	command      = lazy.Compile(`^` + objectName + ` (` + objectName + `) (refs/[^\x00-\x20\x7f~^:?*[\\]+)$`)
	commandStart = lazy.Compile(`^[[:xdigit:]]{40,} `)
	shallow      = lazy.Compile(`^shallow ` + objectName + `$`)
)

// Read reads a push up to the end of its commands, and no further.
func Read(body io.Reader) (Push, error) {
	packets, err := readPackets(body)
	if err != nil {
		return Push{}, err
	}
	var p Push
	for i, packet := range packets {
		line, capabilities, _ := strings.Cut(strings.TrimSuffix(packet, "\n"), "\x00")
		p.capabilities = append(p.capabilities, strings.Fields(capabilities)...)
		if line == "push-cert" {
			err = p.addSigned(packets[i+1:])
			break
		}
		if !shallow().MatchString(line) {
			if err = p.add(line); err != nil {
				break
			}
		}
	}
	if err == nil && slices.Contains(p.capabilities, "push-options") {
		// GitLab, for one, merges into another branch on such an option.
		err = problem.New("the push has options, by which a server can change other refs").Hint("Push without --push-option")
	}
	return p, err
}

func readPackets(body io.Reader) (packets []string, err error) {
	for left := MaxCommands; ; { // a tiny packet counts for the memory that it takes
		var prefix [4]byte
		if _, err := io.ReadFull(body, prefix[:]); err != nil {
			return nil, errMalformed
		}
		size, err := strconv.ParseUint(string(prefix[:]), 16, 16)
		switch left -= max(int(size), 64); {
		case err == nil && size == 0:
			return packets, nil
		case err != nil || int(size) <= len(prefix):
			return nil, errMalformed
		case left < 0:
			return nil, problem.New("the push's list of refs is over %d MiB", MaxCommands>>20).Hint("Push fewer at once")
		}
		packet := make([]byte, int(size)-len(prefix))
		if _, err := io.ReadFull(body, packet); err != nil {
			return nil, errMalformed
		}
		packets = append(packets, string(packet))
	}
}

func (p *Push) add(line string) error {
	parts := command().FindStringSubmatch(line)
	if parts == nil || strings.Contains(line, "/.") || strings.Contains(line, "//") {
		return errMalformed
	}
	p.Updates = append(p.Updates, Update{Ref: parts[2], Deletes: strings.Trim(parts[1], "0") == ""})
	return nil
}

// addSigned takes every line of a push certificate that could be a command,
// wherever a server thinks that its header ends and its signature begins.
func (p *Push) addSigned(packets []string) error {
	if len(packets) == 0 || slices.Index(packets, "push-cert-end\n") != len(packets)-1 {
		return errMalformed
	}
	for _, packet := range packets {
		line, whole := strings.CutSuffix(packet, "\n")
		if !whole || strings.ContainsAny(line, "\x00\n") {
			return errMalformed
		}
		if commandStart().MatchString(line) {
			if err := p.add(line); err != nil {
				return err
			}
		}
	}
	return nil
}

// Refusal returns the reply that rejects every update and shows message, or nil
// if the client has not asked for such a report.
func (p Push) Refusal(message string) []byte {
	has := func(name string) bool { return slices.Contains(p.capabilities, name) }
	if !has("side-band-64k") || !has("report-status") && !has("report-status-v2") {
		return nil
	}
	const data, progress, flush = "\x01", "\x02", "0000"
	packet := func(text string) string { return fmt.Sprintf("%04x%s", len(text)+4, text) }
	report := []string{packet("unpack ok\n")}
	for _, u := range p.Updates {
		report = append(report, packet("ng "+u.Ref+" denied by Cohort\n"))
	}
	var reply []byte
	for _, band := range [][2]string{{progress, message}, {data, strings.Join(report, "") + flush}} {
		for piece := range slices.Chunk([]byte(band[1]), 32<<10) {
			reply = append(reply, packet(band[0]+string(piece))...)
		}
	}
	return append(reply, flush...)
}
