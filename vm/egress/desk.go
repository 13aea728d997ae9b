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

// A Desk holds the open questions of all gateways.
type Desk struct {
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

// NewDesk returns a desk that nobody attends. It calls changed, which must not
// block, whenever Questions would give a new result.
func NewDesk(changed func()) *Desk {
	return &Desk{changed: changed, timeout: askTimeout}
}

// SetAttended says whether anybody can answer. While nobody can, every question
// is denied at once, the open ones too.
func (d *Desk) SetAttended(attended bool) {
	d.mu.Lock()
	d.attended = attended
	d.mu.Unlock()
	if !attended {
		d.answerAll(unanswered, func(*openQuestion) bool { return !d.attended })
	}
}

// Questions lists the open questions, oldest first.
func (d *Desk) Questions() []Question {
	d.mu.Lock()
	defer d.mu.Unlock()
	questions := make([]Question, len(d.open))
	for i, q := range d.open {
		questions[i] = q.Question
	}
	return questions
}

// Answer allows what the question holds, this once, or denies it. For a lasting
// answer add a rule instead: Gateway.SetPolicy settles the questions it covers.
func (d *Desk) Answer(id int, allow bool) error {
	given := answeredNo
	if allow {
		given = answeredYes
	}
	if !d.answerAll(given, func(q *openQuestion) bool { return q.ID == id }) {
		return problem.New("that question is no longer open").Hint("Allow the host from its denial in the log")
	}
	return nil
}

// join returns the open question about t, which it may have to ask first, or
// nil if it cannot be asked. The caller must leave the question.
func (d *Desk) join(t target) *openQuestion {
	d.mu.Lock()
	q, isNew := d.findOrAsk(t)
	if q != nil {
		q.waiting++
	}
	d.mu.Unlock()
	if isNew {
		d.changed()
	}
	return q
}

func (d *Desk) findOrAsk(t target) (q *openQuestion, isNew bool) {
	ofSandbox := 0
	for _, q := range d.open {
		if q.about == t {
			return q, false
		}
		if q.Sandbox == t.sandbox {
			ofSandbox++
		}
	}
	if !d.attended || ofSandbox >= maxQuestions {
		return nil, false
	}
	d.lastID++
	shown := t.decision(time.Now())
	q = &openQuestion{about: t, done: make(chan struct{}), Question: Question{
		ID: d.lastID, Sandbox: t.sandbox, Host: shown.Host, Port: t.port,
		Method: shown.Method, Path: shown.Path, Facts: shown.Facts, Deadline: shown.Time.Add(d.timeout),
	}}
	q.timer = time.AfterFunc(d.timeout, func() {
		d.answerAll(unanswered, func(other *openQuestion) bool { return other == q })
	})
	d.open = append(d.open, q)
	return q, true
}

// leave withdraws a question once nothing waits for it.
func (d *Desk) leave(q *openQuestion) {
	d.mu.Lock()
	q.waiting--
	d.mu.Unlock()
	d.answerAll(unanswered, func(other *openQuestion) bool { return other == q && q.waiting == 0 })
}

// answerAll gives an answer to the questions that which picks, under the lock, and
// reports whether there were any.
func (d *Desk) answerAll(given answer, which func(*openQuestion) bool) bool {
	d.mu.Lock()
	before := len(d.open)
	d.open = slices.DeleteFunc(d.open, func(q *openQuestion) bool {
		if !which(q) {
			return false
		}
		q.timer.Stop()
		q.answer = given
		close(q.done)
		return true
	})
	settled := len(d.open) < before
	d.mu.Unlock()
	if settled {
		d.changed()
	}
	return settled
}
