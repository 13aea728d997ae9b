package graphql

import (
	"maps"
	"slices"
	"strings"

	"github.com/vektah/gqlparser/v2/ast"

	"cohort/vm/fault"
	"cohort/vm/lazy"
	"cohort/vm/problem"
)

// A place is where a field at the top of a request lands. The repository is
// empty if the IDs below it are not to be learned.
type place struct {
	repository string
	kind       kind
}

// A scope gathers the repositories of one request.
type scope struct {
	*Request
	known        *Nodes
	repositories map[string]bool
}

// Repositories returns the repositories that the request reads or writes, as
// lower-case "owner/name", sorted. There may be none. It fails if the request
// could reach content or write in a place that cannot be named.
func (r *Request) Repositories(known *Nodes) ([]string, error) {
	if fault.Weak("graphql-scope") {
		return nil, nil
	}
	s := scope{r, known, map[string]bool{}}
	for _, root := range r.roots {
		at, err := s.enter(root)
		if err == nil {
			err = s.check(root, at.kind)
		}
		if err != nil {
			return nil, err
		}
	}
	return slices.Sorted(maps.Keys(s.repositories)), nil
}

func (s scope) enter(root *field) (place, error) {
	if s.operation.Operation == ast.Mutation && root.name != "__typename" {
		return s.enterMutation(root)
	}
	if k, ok := unowned[root.name]; ok {
		return place{kind: k}, nil
	}
	switch root.name {
	case "repository":
		// A name that GitHub redirects after a rename still is that repository.
		owner, err := s.text(root, "owner")
		if err != nil {
			return place{}, err
		}
		name, err := s.text(root, "name")
		if err != nil {
			return place{}, err
		}
		repository, err := s.add(owner + "/" + name)
		return place{repository, kindRepository}, err
	case "node":
		id, err := s.text(root, "id")
		if err != nil {
			return place{}, err
		}
		return s.addNode(id)
	case "search":
		return place{kind: "search"}, s.enterSearch(root)
	}
	return place{}, problem.New("the field %s could read any repository", clip(root.name)).Hint("Start the query at repository(owner:, name:)")
}

var repositoryPattern = lazy.Compile(`^[\w-]{1,100}/[\w.-]{1,100}$`)

func (s scope) add(repository string) (string, error) {
	if !repositoryPattern().MatchString(repository) {
		return "", problem.New("%q is not the name of a repository", clip(repository)).Hint("Give its owner and name as GitHub spells them")
	}
	repository = strings.ToLower(repository)
	s.repositories[repository] = true
	return repository, nil
}

func (s scope) addNode(id string) (place, error) {
	at, ok := s.known.lookUp(id)
	if !ok {
		return place{}, problem.New("the node %q is not known to be in an allowed repository", clip(id)).Hint("First query its id under repository(owner:, name:)")
	}
	s.repositories[at.repository] = true
	return at, nil
}

// check refuses whatever below f, which is of kind k, is not listed.
func (s scope) check(f *field, k kind) error {
	for _, child := range f.children {
		next, ok := k.child(child.name)
		if !ok {
			return problem.New("the field %s of %s is not among those known to stay inside one repository", clip(child.name), clip(f.name)).Hint("Leave it out, or read it with git or the REST API")
		}
		// isRequired answers for whichever pull request it is given.
		if child.arguments.ForName("pullRequestId") != nil {
			id, err := s.text(child, "pullRequestId")
			if err != nil {
				return err
			}
			if _, err := s.addNode(id); err != nil {
				return err
			}
		}
		if err := s.check(child, next); err != nil {
			return err
		}
	}
	return nil
}
