package sandbox

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"cohort/session/background"
	"cohort/session/events"
	"cohort/session/home"
	"cohort/session/hosts"
	"cohort/session/project"
	"cohort/store"
	"cohort/vm"
	"cohort/vm/backends"
	"cohort/vm/problem"
)

// Max is the most sandboxes that a session has.
const Max = 1000

// Sandboxes is one session's sandboxes.
type Sandboxes struct {
	Work     *background.Group
	Home     home.Home
	DB       *store.DB
	Events   *events.Hub
	Hosts    *hosts.Hosts
	Projects *project.Projects
	Parts    Parts

	mu sync.Mutex
	// byName keeps a removed sandbox until all that went by its name is gone.
	byName map[string]*Sandbox
	byAge  []*Sandbox // the same, oldest first
}

// Get returns the sandbox with the name.
func (s *Sandboxes) Get(name string) (*Sandbox, error) {
	if sb := s.lookUp(name); sb != nil && sb.Phase() != PhaseRemoved {
		return sb, nil
	}
	var names []string
	for _, sb := range s.All() {
		names = append(names, sb.Name)
	}
	if slices.Sort(names); len(names) == 0 {
		return nil, problem.New("there is no sandbox %q", name).Hint("`cohort up DIR` makes one")
	}
	return nil, problem.New("there is no sandbox %q", name).Hint("The sandboxes are: %s", listNames(names))
}

func (s *Sandboxes) lookUp(name string) *Sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byName[name]
}

// Has reports whether a sandbox has the name.
func (s *Sandboxes) Has(name string) bool { return s.lookUp(name) != nil }

// IsThrowAway reports whether the sandbox with a name was made for one command.
func (s *Sandboxes) IsThrowAway(name string) bool {
	sb := s.lookUp(name)
	return sb != nil && sb.Record().ThrowAway
}

// All lists the sandboxes, oldest first.
func (s *Sandboxes) All() []*Sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.byAge), func(sb *Sandbox) bool { return sb.Phase() == PhaseRemoved })
}

// insert needs s.mu, as does drop.
func (s *Sandboxes) insert(sb *Sandbox) {
	at, _ := slices.BinarySearchFunc(s.byAge, sb, func(a, b *Sandbox) int {
		return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.Name, b.Name))
	})
	s.byName[sb.Name], s.byAge = sb, slices.Insert(s.byAge, at, sb)
}

func (s *Sandboxes) drop(sb *Sandbox) {
	delete(s.byName, sb.Name)
	s.byAge = slices.DeleteFunc(s.byAge, func(other *Sandbox) bool { return other == sb })
}

// Where lists the sandboxes that match, oldest first.
func (s *Sandboxes) Where(match func(*Sandbox) bool) []*Sandbox {
	return slices.DeleteFunc(s.All(), func(sb *Sandbox) bool { return !match(sb) })
}

// of lists a project's sandboxes, or all of them if p is nil.
func (s *Sandboxes) of(p *project.Project) []*Sandbox {
	return s.Where(func(sb *Sandbox) bool { return p == nil || sb.Project == p })
}

// Records implements project.Sandboxes.
func (s *Sandboxes) Records(p *project.Project) (records []store.Sandbox) {
	for _, sb := range s.of(p) {
		records = append(records, sb.Record())
	}
	return records
}

// A Draft is a sandbox that is about to be added.
type Draft struct {
	Record store.Sandbox
	// Stem names it if the record does not, with a number added if that name is taken.
	Stem    string
	Project *project.Project
	Backend backends.Backend
	// Source, if set, takes the place of the project's settings.
	Source SettingsSource
}

// Draft chooses the host and the back end for a new sandbox of a project. Either may be empty.
func (s *Sandboxes) Draft(ctx context.Context, p *project.Project, host, backend string) (Draft, error) {
	// A sandbox waits for a file that is not yet trusted, and is then made as that says.
	settings := p.Proposed()
	chosen, isolation, err := s.Hosts.Choose(ctx, host, cmp.Or(backend, settings.Backend), settings.MinTier)
	record := store.Sandbox{Project: p.Dir, Backend: chosen.Name, Isolation: isolation, Authority: string(vm.NewID())}
	if backend == "" || backend == backends.Auto && settings.Backend == backend {
		record.BackendSetting = settings.Backend
	}
	return Draft{Record: record, Stem: NameAfter(filepath.Base(p.Dir)), Project: p, Backend: chosen}, err
}

// DraftFork describes a fork of the sandbox, which has no disk yet.
func (sb *Sandbox) DraftFork() Draft {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	record := sb.record
	record.Name, record.Disk, record.Forked = "", store.Disk{}, true
	record.ThrowAway, record.Task, record.Forwarded, record.Prepared = false, false, nil, ""
	return Draft{Record: record, Stem: NameAfter(sb.Name), Project: sb.Project, Backend: sb.backend}
}

// Add puts a sandbox in the session, and returns its first operation, which already
// has the operation lock. The caller must go on to call Run, and in that to store the
// sandbox with Register or CopyInto.
func (s *Sandboxes) Add(ctx context.Context, draft Draft) (*Operation, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := func(name string) bool { return s.byName[name] != nil }
	name := cmp.Or(draft.Record.Name, firstFree(draft.Stem, taken))
	if err := checkName("sandbox", name); err != nil {
		return nil, err
	}
	if taken(name) {
		return nil, problem.New("there is already a sandbox %s", name).Hint("Choose another name, such as %s", firstFree(name, taken))
	}
	if err := checkRoom(len(s.byName) + 1); err != nil {
		return nil, err
	}
	draft.Record.Name, draft.Record.Created = name, time.Now()
	sb := s.newSandbox(draft)
	op, err := sb.enqueue(ctx)
	if err == nil {
		sb.operating <- struct{}{}
		s.insert(sb)
	}
	return op, err
}

func (s *Sandboxes) newSandbox(draft Draft) *Sandbox {
	record := draft.Record
	if host := draft.Backend.Host; host != nil {
		record.Host, record.Arch = host.Name(), cmp.Or(record.Arch, host.Arch())
	}
	sb := &Sandbox{
		Name: record.Name, Project: draft.Project, all: s, created: record.Created, operating: make(chan struct{}, 1),
		backend: draft.Backend, record: record, life: life{phase: PhaseStopped}, source: cmp.Or(draft.Source, SettingsSource(draft.Project)),
	}
	sb.shortage = newShortage(sb)
	return sb
}

// Register stores a new sandbox, or else takes it out of the session again.
func (op *Operation) Register() error {
	err := op.commit(op.Sandbox.record)
	if err != nil {
		op.forget()
	}
	op.all.Projects.UpdateWatch()
	return err
}
