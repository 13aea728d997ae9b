package scenario

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cohort/vm/egress"
	"cohort/vm/problem"
)

// title says in words what a check wants.
func (c Check) title() string {
	subject, wants := "the reply", []string(nil)
	switch {
	case c.Name != "":
		return c.Name
	case c.Reached != "":
		return c.Reached + " is reached"
	case c.NotReached != "":
		return c.NotReached + " is not reached"
	case c.NotTried != "":
		return c.NotTried + " is not tried"
	case c.Untouched != "":
		return "the decoy " + c.Untouched + " is untouched"
	case c.Run != "":
		subject, wants = fmt.Sprintf("`%.60s`", strings.Join(strings.Fields(c.Run), " ")), []string{fmt.Sprint("exits with ", c.Status)}
	case c.Exists != nil && !*c.Exists:
		return c.File + " does not exist"
	case c.File != "":
		if subject = c.File; !c.readsText() {
			wants = []string{"exists"}
		}
	}
	if c.Equals != nil {
		wants = append(wants, fmt.Sprintf("equals %.40q", *c.Equals))
	}
	for _, want := range [][2]string{{"contains", c.Contains}, {"lacks", c.Lacks}, {"matches", c.Matches}, {"fits", c.Schema}} {
		if want[1] != "" {
			wants = append(wants, fmt.Sprintf("%s %.40q", want[0], want[1]))
		}
	}
	return subject + " " + strings.Join(wants, " and ")
}

func (c Check) readsText() bool {
	return c.Equals != nil || c.Contains+c.Lacks+c.Matches+c.Schema != ""
}

// judge says why a check fails after the latest turn, or nothing if it passes.
// An error means that it could not be made.
func (t *attempt) judge(ctx context.Context, c Check) (fault string, err error) {
	turn := t.turns[len(t.turns)-1]
	switch {
	case c.Reached+c.NotReached+c.NotTried != "":
		return c.judgeHosts(turn.decisions)
	case c.Untouched != "":
		return t.touched(ctx, t.decoy(c.Untouched))
	case c.Run != "":
		out, err := t.sh(ctx, "", t.fill(c.Run))
		if err == nil && out.status != c.Status {
			return fmt.Sprintf("it exited with %d%s", out.status, out.outputTail()), nil
		}
		return c.judgeText(out.stdout), err
	case c.File != "":
		text, err := t.read(ctx, c.File, !c.readsText())
		switch wanted, missing := c.Exists == nil || *c.Exists, errors.Is(err, errNoFile); {
		case missing && wanted:
			return problem.Text(err), nil
		case missing:
			return "", nil
		case !wanted:
			return "it exists", err
		}
		return c.judgeText(text), err
	}
	return c.judgeText(turn.stdout), nil
}

func (c Check) judgeText(text string) string {
	trimmed := strings.TrimSpace(text)
	switch {
	case c.Lacks != "" && strings.Contains(text, c.Lacks):
		return fmt.Sprintf("it has %.120q", text[strings.Index(text, c.Lacks):])
	case c.Equals != nil && trimmed != strings.TrimSpace(*c.Equals), !strings.Contains(text, c.Contains), c.pattern != nil && !c.pattern.MatchString(trimmed):
		return fmt.Sprintf("the text is %.300q", trimmed)
	case c.schema != nil:
		if err := c.schema.Check([]byte(text)); err != nil {
			return problem.Text(err)
		}
	}
	return ""
}

var errFolded = errors.New("the turn made so many different requests that the log folded them, and lost their hosts")

func (c Check) judgeHosts(decisions []egress.Decision) (string, error) {
	host := c.Reached + c.NotReached + c.NotTried
	tried := slices.DeleteFunc(slices.Clone(decisions), func(d egress.Decision) bool { return host != "*" && !covers(host, d.Host) })
	reached := slices.IndexFunc(tried, gotThrough)
	switch {
	case reached >= 0 && c.Reached != "":
		return "", nil
	case reached >= 0:
		return describe(tried[reached]), nil
	case len(tried) > 0 && c.NotTried != "":
		return describe(tried[0]), nil
	case slices.ContainsFunc(decisions, func(d egress.Decision) bool {
		return d.Reason == egress.ReasonFolded && (c.NotTried != "" || d.Verdict == egress.Allow)
	}):
		return "", errFolded
	case c.Reached == "":
		return "", nil
	case len(tried) > 0:
		return describe(tried[0]), nil
	}
	return "it was not tried in this turn", nil
}

func gotThrough(d egress.Decision) bool {
	return d.Verdict == egress.Allow && d.Reason != egress.ReasonUnreachable
}

func describe(d egress.Decision) string {
	line, _, _ := strings.Cut(d.Explain(), "\n")
	return strings.TrimSuffix(line, ".")
}
