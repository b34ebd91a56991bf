package proxy

import (
	"runtime"
	"sync/atomic"
	"time"
)

// The way of one request runs through more code than a processor's caches and branch
// predictors hold, so each would find them cold. When a task's requests come thick and
// fast they go in step instead: each stage is done for all before the next begins.
// That saves a third of the work. A task that is not crowded never gives way.
const (
	// crowdPerCore requests must be under way, and two have begun within crowdGap.
	crowdPerCore = 4
	crowdGap     = 500 * time.Microsecond
)

// A crowd is the requests of one task. All but step needs the session's lock.
type crowd struct {
	least   int
	latest  time.Time
	crowded atomic.Bool
}

func newCrowd() *crowd { return &crowd{least: crowdPerCore * runtime.GOMAXPROCS(0)} }

func (c *crowd) enter(now time.Time, underWay int) {
	c.crowded.Store(underWay >= c.least && now.Sub(c.latest) < crowdGap)
	c.latest = now
}

func (c *crowd) leave(underWay int) {
	if underWay < c.least/2 {
		c.crowded.Store(false)
	}
}

// step ends a stage.
func (c *crowd) step() {
	if c.crowded.Load() {
		runtime.Gosched()
	}
}

// growStack has a new goroutine's stack grow at once, while there is little on it to copy.
//
//go:noinline
func growStack() {
	var room [12 << 10]byte
	occupy(room[:])
}

// occupy keeps the compiler from doing without the room.
//
//go:noinline
func occupy([]byte) {}
