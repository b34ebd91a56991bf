package gateway

import (
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// Strays are the requests of no running task: those with no token, and those with the
// token of one that has ended. They cannot be made to queue as a task's refusals do,
// since git sends one before each of its own requests. So those past the rate of a
// task's are counted in one record a second, and each is held up for strayPause.
const strayPause = 250 * time.Millisecond

type strays struct {
	mu     sync.Mutex
	rate   *rate.Limiter
	folded map[rules.Reason]uint64
	timer  *time.Timer
}

// keyLike is long enough to spare names, and short enough for any placeholder.
var keyLike = regexp.MustCompile(`[\w-]{24,}`)

func (g *gateway) recordStrayEvent(e proxy.Event) { g.recordStray(task.RecordOf(e)) }

// recordStray masks by shape. The text may hold any task's placeholder, and to ask
// each task would let one sandbox keep the gateway busy for all.
func (g *gateway) recordStray(r audit.Record) {
	if !g.strays.rate.Allow() {
		g.foldStray(r.Reason)
		time.Sleep(strayPause)
		return
	}
	r = r.Printable()
	for _, text := range []*string{&r.Host, &r.Method, &r.Path, &r.Operation, &r.Message} {
		*text = keyLike.ReplaceAllStringFunc(*text, func(key string) string { return strings.Repeat("X", len(key)) })
	}
	g.Record(r)
}

func (g *gateway) foldStray(reason rules.Reason) {
	s := &g.strays
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.folded == nil {
		s.folded, s.timer = map[rules.Reason]uint64{}, time.AfterFunc(time.Second, g.flushStrays)
	}
	s.folded[reason]++
}

func (g *gateway) flushStrays() {
	s := &g.strays
	s.mu.Lock()
	defer s.mu.Unlock()
	for reason, count := range s.folded {
		s.timer.Stop()
		r := audit.Record{Kind: audit.HTTP, Phase: audit.Done, Count: count}
		r.SetVerdict(rules.Refuse(reason, "more requests of no running task came than are recorded singly", ""))
		g.Record(r)
	}
	s.folded = nil
}
