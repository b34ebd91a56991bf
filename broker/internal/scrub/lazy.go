package scrub

import (
	"sync"
	"sync/atomic"
	"time"
)

// idleTime without a search, or at most twice that, drops an index. Indexes are most of
// what an idle task would hold, and each takes about a millisecond to build again.
const idleTime = 5 * time.Second

// A lazyIndex exists only while it is in use.
type lazyIndex struct {
	build    func() *index
	building sync.Mutex
	built    atomic.Pointer[index]
	used     atomic.Bool
}

func whileUsed(build func() *index) func() *index { return (&lazyIndex{build: build}).get }

func (l *lazyIndex) get() *index {
	if !l.used.Load() {
		l.used.Store(true)
	}
	if x := l.built.Load(); x != nil {
		return x
	}
	l.building.Lock()
	defer l.building.Unlock()
	x := l.built.Load()
	if x == nil {
		x = l.build()
		l.built.Store(x)
		time.AfterFunc(idleTime, l.dropIfIdle)
	}
	return x
}

func (l *lazyIndex) dropIfIdle() {
	if l.used.Swap(false) {
		time.AfterFunc(idleTime, l.dropIfIdle)
	} else {
		l.built.Store(nil)
	}
}
