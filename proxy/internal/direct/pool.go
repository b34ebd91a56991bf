package direct

import (
	"slices"
	"sync"
	"time"
)

// sweepEvery is how long a connection that its origin has closed may keep its descriptor.
const sweepEvery = 2 * time.Second

// A pool has the connections that wait for a request. No goroutine watches them: each
// is looked at when it is taken, and now and then.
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
		if c == nil || p.isFit(c) {
			return c
		}
		c.abort()
	}
}

func (p *pool) isFit(c *conn) bool { return time.Since(c.idleSince) < p.life && c.isQuiet() }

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
	if p.closed || len(p.waiting[c.to]) >= p.mostEach {
		c.abort()
		return
	}
	if p.count >= p.most {
		oldest := p.oldest()
		p.keep(func(other *conn) bool { return other != oldest })
	}
	if p.waiting == nil {
		p.waiting, p.sweeper = map[origin][]*conn{}, time.AfterFunc(sweepEvery, p.sweep)
	}
	c.idleSince = time.Now()
	p.waiting[c.to], p.count = append(p.waiting[c.to], c), p.count+1
}

func (p *pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keep(p.isFit); p.waiting != nil {
		p.sweeper.Reset(sweepEvery)
	}
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.keep(func(*conn) bool { return false })
}

func (p *pool) oldest() (oldest *conn) {
	for _, list := range p.waiting {
		if len(list) > 0 && (oldest == nil || list[0].idleSince.Before(oldest.idleSince)) {
			oldest = list[0]
		}
	}
	return oldest
}

// keep closes all others.
func (p *pool) keep(stays func(*conn) bool) {
	for to, list := range p.waiting {
		p.waiting[to] = slices.DeleteFunc(list, func(c *conn) bool {
			if stays(c) {
				return false
			}
			c.abort()
			p.count--
			return true
		})
		if len(p.waiting[to]) == 0 {
			delete(p.waiting, to)
		}
	}
	if p.count == 0 && p.waiting != nil {
		p.waiting = nil
		p.sweeper.Stop()
	}
}
