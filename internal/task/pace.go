package task

import (
	"time"

	"golang.org/x/time/rate"
)

// Past a burst, a task's refusals are answered and recorded only this fast. One that
// floods then waits, and leaves the processor and the log's disk to the others.
const (
	refusalRate  = 200
	refusalBurst = 2000
	// longestPace bounds how many can be waiting. Past it a refusal goes at once.
	longestPace = 30 * time.Second
)

// NewRefusalRate is the rate at which refusals are recorded singly.
func NewRefusalRate() *rate.Limiter { return rate.NewLimiter(refusalRate, refusalBurst) }

// pace comes before a refusal is recorded, which comes before it is answered.
func (t *Task) pace() {
	if t.refusals.Allow() || t.refusals.Tokens() < -refusalRate*longestPace.Seconds() {
		return
	}
	select {
	case <-time.After(t.refusals.Reserve().Delay()):
	case <-t.ctx.Done():
	}
}
