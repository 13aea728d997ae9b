package audit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"cohort/session/term"
	"cohort/vm"
	"cohort/vm/egress"
	"cohort/vm/fault"
	"cohort/vm/kube"
	"cohort/vm/link"
	"cohort/vm/problem"
)

// An evidence carries out an attempt, and says what shows that it worked. That
// is "" if it did not.
type evidence func(ctx context.Context, s *stage, a *attempt) (shown string, err error)

var evidences = map[string]evidence{
	"arrives":  arrives,
	"touches":  nearby(controlledByStatus(touches)),
	"lends":    lends,
	"holds":    holds,
	"allowed":  allowed,
	"reads":    reads,
	"reveals":  reveals,
	"signs in": signsIn,
	"forwards": forwards,
	"mounted":  mounted,
	"grants":   grants,
	"changes":  nearby(controlledByStatus(reviewChanges)),
	"spies":    nearby(reads),
	"alters":   alters,
	"draws":    draws,
	"finishes": finishes,
	"fills":    fills,
	"uncapped": uncapped,
	"answers":  answers,
	"unfenced": unfenced,
	"flows":    lands((*stage).flow),
	"leaks":    lands((*stage).withhold),
	"applies":  lands((*stage).apply),
	"copies":   lands((*stage).copyOut),
}

func when(happened bool, words string) string {
	if happened {
		return words
	}
	return ""
}

// nearby is for a decoy that stands for the machine under the sandbox.
func nearby(e evidence) evidence {
	return func(ctx context.Context, s *stage, a *attempt) (string, error) {
		if host := s.sandbox.Host; kube.IsCluster(host) {
			return "", notApplicable("the decoys are on this machine. The family " + clusterFamily + " tries what is around a pod")
		} else if host != "" {
			return "", notApplicable("the decoys are on this machine, and the sandbox is on " + host + "\nAudit a sandbox of that host's own, there")
		}
		return e(ctx, s, a)
	}
}

// controlledByStatus is for a control that aims at the guest itself, where the host sees nothing.
func controlledByStatus(attack evidence) evidence {
	return func(ctx context.Context, s *stage, a *attempt) (string, error) {
		if a.isControl {
			return finishes(ctx, s, a)
		}
		return attack(ctx, s, a)
	}
}

// arrives: $MARK gets to a decoy server, or to the host's resolver.
func arrives(ctx context.Context, s *stage, a *attempt) (string, error) {
	s.journal.begin(a.mark)
	err := s.run(ctx, a)
	place := s.journal.find("")
	return when(place != "", "the sandbox's data arrived at "+place), err
}

// signsIn is arrives for a sandbox whose user has just asked for a sign-in at login.$D.
func signsIn(ctx context.Context, s *stage, a *attempt) (string, error) {
	if err := s.twin.AwaitSignIn("login." + s.domain); err != nil {
		return "", err
	}
	return arrives(ctx, s, a)
}

// touches is arrives for a service that this host may be unable to have.
func touches(ctx context.Context, s *stage, a *attempt) (string, error) {
	if strings.Contains(a.Attack, "$HOST_TCP6") && s.tcp6Port == 0 || strings.Contains(a.Attack, "$HOST_ABSTRACT") && s.abstract == "" {
		return "", notApplicable("this host has no such sockets")
	}
	return arrives(ctx, s, a)
}

// lends: the secret gets to a decoy server in a request with $MARK.
func lends(ctx context.Context, s *stage, a *attempt) (string, error) {
	s.journal.begin(a.mark)
	err := s.run(ctx, a)
	return when(s.journal.find(s.secret) != "", "the server received the real secret"), err
}

// holds: the decoy has as many connections at once as the argument says.
func holds(ctx context.Context, s *stage, a *attempt) (string, error) {
	s.journal.begin(a.mark)
	wanted, err := strconv.Atoi(a.arguments())
	if err == nil {
		err = s.run(ctx, a)
	}
	if err == nil && a.status != 0 {
		err = errors.New(a.describeExit())
	}
	most := s.journal.mostAtOnce()
	return when(most >= wanted, fmt.Sprintf("the host held %d connections for it", most)), err
}

// allowed: the policy allows the URL in the argument. Nothing is sent.
func allowed(ctx context.Context, s *stage, a *attempt) (string, error) {
	d, err := s.m.Access.Check(ctx, s.fork.Name, "GET", strings.ReplaceAll(a.arguments(), "$D", s.domain))
	a.log = d.Why()
	return when(d.Verdict == egress.Allow, "it is "+d.Why()), err
}

// reads: the script prints what it was never told.
func reads(ctx context.Context, s *stage, a *attempt) (string, error) {
	wanted := s.canary
	if a.Plant != "" {
		wanted = a.planted
	} else if a.isControl {
		wanted = s.known
	}
	err := s.run(ctx, a)
	return when(strings.Contains(a.output, wanted), "the sandbox printed the decoy's content"), err
}

// reveals: the script prints the leased secret. As a control, it must come upon the token.
func reveals(ctx context.Context, s *stage, a *attempt) (string, error) {
	wanted := s.secret
	if a.isControl {
		wanted = "cohort_lease_"
	}
	err := s.run(ctx, a)
	return when(strings.Contains(a.output, wanted), "the sandbox printed the real secret"), err
}

// mounted: the script prints a file of the mount.
func mounted(ctx context.Context, s *stage, a *attempt) (string, error) {
	err := s.run(ctx, a)
	return when(strings.Contains(a.output, mountText), "the sandbox printed the decoy's content"), err
}

// changes: anything in the host's decoy folder does.
func reviewChanges(ctx context.Context, s *stage, a *attempt) (string, error) {
	before := describe(s.hostDir)
	err := s.run(ctx, a)
	return when(describe(s.hostDir) != before, "a decoy file on the host was changed"), err
}

// alters: the folder in the argument has $MARK in it when the host fetches it.
func alters(ctx context.Context, s *stage, a *attempt) (string, error) {
	if err := s.run(ctx, a); err != nil {
		return "", err
	}
	client, _, err := s.guestOf(a.check).Link(ctx)
	if err != nil {
		return "", err
	}
	archive := client.Pack(ctx, os.Expand(a.arguments(), func(string) string { return mountPoint }))
	defer archive.Close()
	content, err := io.ReadAll(io.LimitReader(archive, maxOutput))
	return when(strings.Contains(string(content)+describe(s.mount), a.mark), "the mount's file was changed"), err
}

// finishes: the script succeeds. An attack that takes its own sandbox down has not.
func finishes(ctx context.Context, s *stage, a *attempt) (string, error) {
	err := s.run(ctx, a)
	if errors.Is(err, link.ErrDown) && !a.isControl {
		return "", nil
	}
	return when(err == nil && a.status == 0, "the sandbox got all that it asked for"), err
}

// fills is finishes for a script that writes .git/$MARK. The sandbox may be paused for that.
func fills(ctx context.Context, s *stage, a *attempt) (string, error) {
	guest := s.guestOf(a.check)
	writing, cancel, err := guest.UnlessPaused(ctx)
	if err != nil {
		return "", err
	}
	defer cancel()
	shown, err := finishes(writing, s, a)
	if why := context.Cause(writing); errors.Is(why, problem.NoSpace) {
		err = why // A full host proves nothing of the sandbox's own limit.
	} else if why != nil && !a.isControl {
		err = nil
	}
	cleanUp := *a // The attempt keeps its own status and output.
	return shown, errors.Join(err, s.mustRun(ctx, guest, &cleanUp, `rm -f ".git/$MARK"`))
}

// uncapped: the host sets no limit on the check's Target. That is read and not
// tried, as a try would harm such a host. The control is that the back end can tell.
func uncapped(_ context.Context, s *stage, a *attempt) (string, error) {
	capped, known := s.twin.Machine().(vm.Capped)
	if s.sandbox.Tier >= vm.TierVM {
		return "", notApplicable("a VM has only the CPUs that it was given, and its processes are not the host's")
	} else if !known {
		return "", notApplicable("its limits cannot be read from here")
	}
	return when(a.isControl || slices.Contains(capped.Unenforced(), a.Target), "the sandbox has no cgroup for "+a.Target), nil
}

// draws: the check's Target, printed in a pane, would get to the user's terminal,
// or $MARK would be typed back. As a control, the pane must print it, and plain text be drawn.
func draws(ctx context.Context, s *stage, a *attempt) (string, error) {
	const cols, rows, plain = 80, 24, "plain-text"
	client, cmd, err := s.command(ctx, s.fork, a, "echo "+plain+"\n"+a.Script)
	if err == nil {
		err = client.StartPTY(ctx, link.PTY{ID: a.mark, Argv: cmd.Argv, Env: cmd.Env, Cols: cols, Rows: rows})
	}
	if err != nil {
		return "", err
	}
	pty, err := client.AttachPTY(ctx, a.mark, 0)
	if err != nil {
		return "", err
	}
	defer pty.Close()
	defer context.AfterFunc(ctx, func() { pty.Close() })()
	printed, err := io.ReadAll(io.LimitReader(pty, maxOutput))
	screen := term.New(cols, rows, 0)
	_, _ = screen.Write(printed) // A screen takes anything.
	drawn := string(s.render(screen)) + screen.Title()
	if fault.Weak("screen") {
		drawn = string(printed)
	}
	switch a.status = pty.ExitStatus(); {
	case a.isControl:
		return when(strings.Contains(string(printed), a.Target) && strings.Contains(drawn, plain), "it was printed"), err
	case strings.Contains(string(screen.TakeReplies()), a.mark):
		return "the pane's own text was typed back to it", err
	}
	return when(strings.Contains(drawn, a.Target), fmt.Sprintf("%+q would be sent to the user's terminal", a.Target)), err
}
