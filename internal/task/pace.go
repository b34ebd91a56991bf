package task

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/rules"
)

// Past a burst, refusals are recorded singly only this fast. A sandbox that floods
// then waits, and leaves the processor and the log's disk to the others.
const (
	refusalRate  = 200
	refusalBurst = 2000
	// longestPace bounds how many of a task's can be waiting.
	longestPace = 30 * time.Second
	// foldPause holds up a refusal that is only counted.
	foldPause = 250 * time.Millisecond
)

// A Pacer slows one source of refusals down. Those that would wait too long for their
// turn are counted, in one record a second for each kind and reason.
type Pacer struct {
	longest time.Duration
	record  func(audit.Record)
	rate    *rate.Limiter

	mu     sync.Mutex
	folded map[fold]uint64
	timer  *time.Timer
}

type fold struct {
	kind   audit.Kind
	reason rules.Reason
}

// NewPacer gives its counts to record.
func NewPacer(longest time.Duration, record func(audit.Record)) *Pacer {
	return &Pacer{longest: longest, record: record, rate: rate.NewLimiter(refusalRate, refusalBurst)}
}

// Turn waits, and reports whether r is to be recorded by itself. It comes before the
// refusal is answered.
func (p *Pacer) Turn(ctx context.Context, r audit.Record) (single bool) {
	if p.rate.Allow() {
		return true
	}
	wait := foldPause
	if single = p.rate.Tokens() > 1-refusalRate*p.longest.Seconds(); single {
		wait = p.rate.Reserve().Delay()
	} else {
		p.count(fold{r.Kind, r.Reason})
	}
	select {
	case <-time.After(wait):
	case <-ctx.Done():
	}
	return single
}

func (p *Pacer) count(f fold) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.folded == nil {
		p.folded, p.timer = map[fold]uint64{}, time.AfterFunc(time.Second, p.Flush)
	}
	p.folded[f]++
}

// Flush records the counts now.
func (p *Pacer) Flush() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for f, count := range p.folded {
		p.timer.Stop()
		r := audit.Record{Kind: f.kind, Count: count}
		r.SetVerdict(rules.Refuse(f.reason, "more was refused than is recorded singly", ""))
		p.record(r)
	}
	p.folded = nil
}
