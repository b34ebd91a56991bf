package direct

import (
	"slices"
	"sync"
	"time"
)

// A pool has the connections that wait for a request. No goroutine watches them: one that
// its origin has closed is noticed when it is taken, or goes when its life is over.
type pool struct {
	most, mostEach int
	life           time.Duration

	mu      sync.Mutex
	waiting map[origin][]*conn // the latest last
	count   int
	closed  bool
	sweeper *time.Timer
}

// take returns nil if none can be used.
func (p *pool) take(to origin) *conn {
	for {
		c := p.pop(to)
		if c == nil || time.Since(c.idleSince) < p.life && c.isQuiet() {
			return c
		}
		c.abort()
	}
}

func (p *pool) pop(to origin) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = false
	list := p.waiting[to]
	if len(list) == 0 {
		return nil
	}
	c := list[len(list)-1]
	p.waiting[to], p.count = slices.Delete(list, len(list)-1, len(list)), p.count-1
	return c
}

func (p *pool) put(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.count >= p.most || len(p.waiting[c.to]) >= p.mostEach {
		c.abort()
		return
	}
	if p.waiting == nil {
		p.waiting, p.sweeper = map[origin][]*conn{}, time.AfterFunc(p.life, p.sweep)
	}
	c.idleSince = time.Now()
	p.waiting[c.to], p.count = append(p.waiting[c.to], c), p.count+1
}

func (p *pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.drop(p.life); p.waiting != nil {
		p.sweeper.Reset(p.life / 8)
	}
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.drop(0)
}

// drop closes those that have waited so long.
func (p *pool) drop(age time.Duration) {
	for to, list := range p.waiting {
		old := 0
		for ; old < len(list) && time.Since(list[old].idleSince) >= age; old++ {
			list[old].abort()
		}
		if p.waiting[to], p.count = slices.Delete(list, 0, old), p.count-old; old == len(list) {
			delete(p.waiting, to)
		}
	}
	if p.count == 0 && p.waiting != nil {
		p.waiting = nil
		p.sweeper.Stop()
	}
}
