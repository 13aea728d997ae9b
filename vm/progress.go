package vm

import "context"

// Step is one moment of slow work, in words for the user.
type Step struct {
	Text string `json:"text"`
	// Fraction runs from 0 to 1 over the whole work. It is 0 when unknown.
	Fraction float64 `json:"fraction,omitempty"`
	// Warning marks something that the user must still see once the work is over.
	Warning bool `json:"warning,omitempty"`
	// Routine marks a warning that only says how things are here, and would say so each time. The deck shows it once.
	Routine bool `json:"routine,omitempty"`
	// Obstacle is set again and again while the work waits for what may never come. Only the reporting process sees it.
	Obstacle Obstacle `json:"-"`
}

// An Obstacle keeps a machine from starting.
type Obstacle int

const (
	NoObstacle Obstacle = iota
	// NoRoom may pass if another machine on the host ends.
	NoRoom
	// OtherObstacle is such as an image that cannot be pulled.
	OtherObstacle
)

// Progress hears each Step. It is never nil and must not block.
type Progress func(Step)

type progressKey struct{}

// WithProgress returns a context that carries report to work which is only sometimes slow.
func WithProgress(ctx context.Context, report Progress) context.Context {
	return context.WithValue(ctx, progressKey{}, report)
}

// ProgressOf returns what WithProgress put in ctx, or a Progress that ignores all.
func ProgressOf(ctx context.Context) Progress {
	if report, ok := ctx.Value(progressKey{}).(Progress); ok {
		return report
	}
	return func(Step) {}
}

// A Meter reports each hundredth of some work, and each change of its Text.
// As a writer, it counts bytes.
type Meter struct {
	Report Progress
	Text   string
	Total  int64

	done int64
	last Step
}

// Add counts n more of Total as done.
func (m *Meter) Add(n int64) {
	m.done += n
	percent := min(max(100*m.done/max(m.Total, 1), 1), 100)
	if step := (Step{Text: m.Text, Fraction: float64(percent) / 100}); step != m.last {
		m.last = step
		m.Report(step)
	}
}

func (m *Meter) Write(p []byte) (int, error) {
	m.Add(int64(len(p)))
	return len(p), nil
}
