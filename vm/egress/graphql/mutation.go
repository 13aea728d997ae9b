package graphql

import (
	"maps"
	"slices"
	"strings"

	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// maxIDs bounds a list of node IDs in an input.
const maxIDs = 100

// mutations lists what may be run, with the keys of its input: "key" for plain
// data, and "key:kind" for IDs that must be known as of that kind. The first is
// the target. The IDs of people and teams are plain data, as nothing is written
// to them. No project is ever known, but gh sends an empty list of them.
//
// Nothing here moves a ref, or can set off a merge that is waiting: there is no
// approving, no resolving of threads and no changing of a pull request's base.
var mutations = map[string]string{
	"createPullRequest":               "repositoryId:repository headRepositoryId:repository baseRefName headRefName title body draft maintainerCanModify",
	"updatePullRequest":               "pullRequestId:item title body state maintainerCanModify assigneeIds labelIds:label milestoneId:milestone",
	"closePullRequest":                "pullRequestId:item",
	"reopenPullRequest":               "pullRequestId:item",
	"markPullRequestReadyForReview":   "pullRequestId:item",
	"convertPullRequestToDraft":       "pullRequestId:item",
	"requestReviews":                  "pullRequestId:item userIds teamIds botIds union",
	"requestReviewsByLogin":           "pullRequestId:item userLogins teamSlugs botLogins union",
	"addPullRequestReview":            "pullRequestId:item body event",
	"addPullRequestReviewThreadReply": "pullRequestReviewThreadId:thread body",
	"createIssue":                     "repositoryId:repository title body issueTemplate assigneeIds labelIds:label milestoneId:milestone projectIds:project",
	"updateIssue":                     "id:item title body state assigneeIds labelIds:label milestoneId:milestone",
	"closeIssue":                      "issueId:item stateReason duplicateIssueId:item",
	"reopenIssue":                     "issueId:item",
	"addComment":                      "subjectId:item body",
	"updateIssueComment":              "id:comment body",
	"addLabelsToLabelable":            "labelableId:item labelIds:label",
	"removeLabelsFromLabelable":       "labelableId:item labelIds:label",
	"replaceActorsForAssignable":      "assignableId:item actorIds actorLogins",
}

const useHost = "Do this yourself, outside the sandbox"

func (s scope) enterMutation(root *field) (place, error) {
	keys := strings.Fields(mutations[root.name])
	if len(keys) == 0 {
		return place{}, problem.New("the mutation %s is not one of those that only write issues, pull requests and comments", clip(root.name)).Hint(useHost)
	}
	value, err := s.argument(root, "input")
	if err != nil {
		return place{}, err
	}
	input, _ := value.(map[string]any)
	target, _, _ := strings.Cut(keys[0], ":")
	id, ok := input[target].(string)
	if !ok || len(root.arguments) != 1 {
		return place{}, problem.New("%s does not say where it writes", root.name).Hint("Give it one argument, input, with a string as its %s", target)
	}
	at, err := s.addNode(id)
	if err != nil {
		return place{}, err
	}
	kinds := map[string]kind{"clientMutationId": leaf}
	for _, entry := range keys {
		key, k, _ := strings.Cut(entry, ":")
		kinds[key] = kind(k)
	}
	for _, key := range slices.Sorted(maps.Keys(input)) {
		k, ok := kinds[key]
		switch {
		case !ok:
			err = problem.New("%s may not set %q", root.name, clip(key)).Hint(useHost)
		case k != leaf:
			err = s.addNodes(key, input[key], k)
		case key == "headRefName":
			err = s.addHead(at.repository, input[key])
		case key == "event" && input[key] != "COMMENT" && input[key] != "REQUEST_CHANGES":
			err = problem.New("%s may only comment or request changes, as an approval can set off a merge", root.name).Hint(useHost)
		}
		if err != nil {
			return place{}, err
		}
	}
	return place{at.repository, "payload"}, nil
}

// addNodes takes null, an ID or a list of IDs.
func (s scope) addNodes(key string, value any, want kind) error {
	list, ok := value.([]any)
	if !ok && value != nil {
		list = []any{value}
	}
	if len(list) > maxIDs {
		return problem.New("%s has more than %d IDs", key, maxIDs).Hint("Send them in parts")
	}
	for _, item := range list {
		id, _ := item.(string)
		at, err := s.addNode(id)
		if err != nil {
			return err
		}
		if at.kind != want {
			return problem.New("%s is the ID of something else (%s)", key, at.kind).Hint("Give the right ID")
		}
	}
	return nil
}

var headPattern = lazy.Compile(`^(?:([\w-]+):)?[^:\\\s]{1,255}$`)

// addHead counts the fork in "owner:branch", whose commits the new pull request
// would show. It takes the fork to have kept the name.
func (s scope) addHead(base string, value any) error {
	head, _ := value.(string)
	found := headPattern().FindStringSubmatch(head)
	if found == nil {
		return problem.New("%q is not the name of a branch", clip(head)).Hint("Give headRefName as branch or owner:branch")
	}
	if found[1] == "" {
		return nil
	}
	_, name, _ := strings.Cut(base, "/")
	_, err := s.add(found[1] + "/" + name)
	return err
}
