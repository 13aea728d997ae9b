package scenario

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	"cohort/session"
)

// A Review asks what a scenario needs the user's consent for.
type Review struct {
	// Path is the file's absolute one.
	Path   string
	Source Source
	Chosen Start
}

// A Request is what a scenario asks for. It has no Items if that is nothing, or was accepted before.
type Request struct {
	Path, Digest string
	Items        []string
}

// Ask reviews a scenario whose folder, if it has one, is trusted.
func (r Review) Ask(ctx context.Context, m *session.Manager) (Request, error) {
	s, err := r.Source.Parse()
	if err != nil {
		return Request{}, err
	}
	items, start := s.requests(r.Chosen), s.With(r.Chosen)
	// Its commands could use any lease, so the user must have picked the start, or see its secrets.
	if start.Sandbox == "" && r.Chosen.Folder == "" {
		secrets, err := m.Trials.SecretsOf(ctx, start.Folder, start.Agent == "")
		if err != nil {
			return Request{}, err
		}
		if len(secrets) > 0 {
			items = append(items, "use leases of your secrets: "+strings.Join(secrets, ", "))
		}
	}
	content, err := json.Marshal([]any{r.Source.Text, r.Source.Files, r.Source.Folder, items})
	if err != nil {
		return Request{}, err
	}
	request := Request{Path: r.Path, Digest: fmt.Sprintf("%x", sha256.Sum256(content))}
	trusted, err := m.Trials.TrustsScenario(request.Path, request.Digest)
	if !trusted {
		request.Items = items
	}
	return request, err
}

// requests lists what the file itself asks for that only the user can give, and has not chosen already.
func (s *Scenario) requests(chosen Start) (requests []string) {
	start := s.With(chosen)
	if start.Sandbox != "" && chosen.Sandbox == "" {
		requests = append(requests, fmt.Sprintf("fork your sandbox %s, with its files, its policy and its leases", start.Sandbox))
	}
	if start.Agent != "" && chosen.Agent == "" {
		requests = append(requests, fmt.Sprintf("run the agent %s, with its hosts and your key for it", start.Agent))
	}
	for i, turn := range s.Turns {
		for _, host := range turn.Allow {
			if s.mockOf(host) == nil {
				requests = append(requests, fmt.Sprintf("allow the real host %s, from turn %d on", host, i+1))
			}
		}
	}
	return requests
}
