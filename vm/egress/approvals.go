package egress

import (
	"slices"
	"sync"
	"time"

	"cohort/vm/problem"
)

const (
	// askTimeout is how long a connection is held for an answer.
	askTimeout = time.Minute
	// maxQuestions bounds one sandbox's open questions. Further ones are denied.
	maxQuestions = 16
)

// A Question is traffic that no rule lists, held until the user answers. Its
// text is as safe to print as a Decision's.
type Question struct {
	ID      int    `json:"id"`
	Sandbox string `json:"sandbox"`
	Host    string `json:"host"`
	Port    int    `json:"port"`
	// Method and Path are empty when the question is about a whole connection.
	Method string `json:"method"`
	Path   string `json:"path"`
	Facts
	Deadline time.Time `json:"deadline"`
}

// Approvals holds the open questions of all gateways.
type Approvals struct {
	changed func()
	timeout time.Duration

	mu       sync.Mutex
	attended bool
	lastID   int
	open     []*openQuestion // oldest first
}

type answer int

const (
	unanswered answer = iota
	answeredYes
	answeredNo
)

// openQuestion is shared by everything that waits for the same answer.
type openQuestion struct {
	Question
	about   target
	waiting int
	timer   *time.Timer
	done    chan struct{}
	answer  answer // read it after done is closed
}

// NewApprovals returns approvals that nobody can answer yet. It calls changed,
// which must not block, whenever Questions would give a new result.
func NewApprovals(changed func()) *Approvals {
	return &Approvals{changed: changed, timeout: askTimeout}
}

// SetAttended says whether anybody can answer. While nobody can, every question
// is denied at once, the open ones too.
func (a *Approvals) SetAttended(attended bool) {
	a.mu.Lock()
	a.attended = attended
	a.mu.Unlock()
	if !attended {
		a.answerAll(unanswered, func(*openQuestion) bool { return !a.attended })
	}
}

// Questions lists the open questions, oldest first.
func (a *Approvals) Questions() []Question {
	a.mu.Lock()
	defer a.mu.Unlock()
	questions := make([]Question, len(a.open))
	for i, q := range a.open {
		questions[i] = q.Question
	}
	return questions
}

// Answer allows what the question holds, this once, or denies it. For a lasting
// answer add a rule instead: Gateway.SetPolicy settles the questions it covers.
func (a *Approvals) Answer(id int, allow bool) error {
	given := answeredNo
	if allow {
		given = answeredYes
	}
	if !a.answerAll(given, func(q *openQuestion) bool { return q.ID == id }) {
		return problem.New("that question is no longer open").Hint("Allow the host from its denial in the log")
	}
	return nil
}

// join returns the open question about t, which it may have to ask first, or
// nil if it cannot be asked. The caller must leave the question.
func (a *Approvals) join(t target) *openQuestion {
	a.mu.Lock()
	q, isNew := a.findOrAsk(t)
	if q != nil {
		q.waiting++
	}
	a.mu.Unlock()
	if isNew {
		a.changed()
	}
	return q
}

func (a *Approvals) findOrAsk(t target) (q *openQuestion, isNew bool) {
	ofSandbox := 0
	for _, q := range a.open {
		if q.about == t {
			return q, false
		}
		if q.Sandbox == t.sandbox {
			ofSandbox++
		}
	}
	if !a.attended || ofSandbox >= maxQuestions {
		return nil, false
	}
	a.lastID++
	shown := t.decision(time.Now())
	q = &openQuestion{about: t, done: make(chan struct{}), Question: Question{
		ID: a.lastID, Sandbox: t.sandbox, Host: shown.Host, Port: t.port,
		Method: shown.Method, Path: shown.Path, Facts: shown.Facts, Deadline: shown.Time.Add(a.timeout),
	}}
	q.timer = time.AfterFunc(a.timeout, func() {
		a.answerAll(unanswered, func(other *openQuestion) bool { return other == q })
	})
	a.open = append(a.open, q)
	return q, true
}

// leave withdraws a question once nothing waits for it.
func (a *Approvals) leave(q *openQuestion) {
	a.mu.Lock()
	q.waiting--
	a.mu.Unlock()
	a.answerAll(unanswered, func(other *openQuestion) bool { return other == q && q.waiting == 0 })
}

// answerAll gives an answer to the questions that which picks, under the lock, and
// reports whether there were any.
func (a *Approvals) answerAll(given answer, which func(*openQuestion) bool) bool {
	a.mu.Lock()
	before := len(a.open)
	a.open = slices.DeleteFunc(a.open, func(q *openQuestion) bool {
		if !which(q) {
			return false
		}
		q.timer.Stop()
		q.answer = given
		close(q.done)
		return true
	})
	settled := len(a.open) < before
	a.mu.Unlock()
	if settled {
		a.changed()
	}
	return settled
}
