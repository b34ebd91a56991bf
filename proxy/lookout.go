package proxy

import (
	"net"
	"os"
	"sync"
	"time"
)

// dozeTime is how late the hang-up of a client in a crowd may be noticed.
const dozeTime = 20 * time.Millisecond

// A lookout takes most of the cost out of how net/http watches a connection. For each request
// that sets a read deadline seven times, and begins a read, which it then interrupts, only
// to learn of a hang-up. Here a deadline reaches the socket only when a read needs it, and
// that read can doze first: most requests are over by then.
type lookout struct {
	net.Conn

	mu       sync.Mutex
	deadline time.Time
	stale    bool // the socket has another
	reading  bool
	dozing   bool
	alarm    *time.Timer
	woken    chan struct{}
}

func (l *lookout) SetDeadline(t time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.deadline, l.stale = t, false
	l.wake()
	return l.Conn.SetDeadline(t)
}

func (l *lookout) SetReadDeadline(t time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.deadline, l.stale = t, !l.reading
	if l.wake(); l.reading {
		return l.Conn.SetReadDeadline(t)
	}
	return nil
}

// wake needs the lock.
func (l *lookout) wake() {
	if l.dozing {
		l.dozing = false
		l.woken <- struct{}{}
	}
}

// doze returns after dozeTime, or when the deadline changes. It fails if that has passed.
func (l *lookout) doze() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.deadline.IsZero() {
		if l.dozing = true; l.alarm == nil {
			l.woken, l.alarm = make(chan struct{}, 1), time.AfterFunc(dozeTime, func() {
				l.mu.Lock()
				defer l.mu.Unlock()
				l.wake()
			})
		}
		l.alarm.Reset(dozeTime)
		l.mu.Unlock()
		<-l.woken
		l.alarm.Stop()
		l.mu.Lock()
	}
	if !l.deadline.IsZero() && time.Until(l.deadline) <= 0 {
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (l *lookout) Read(p []byte) (int, error) {
	l.mu.Lock()
	if l.reading = true; l.stale {
		_, l.stale = l.Conn.SetReadDeadline(l.deadline), false
	}
	l.mu.Unlock()
	n, err := l.Conn.Read(p)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reading = false
	return n, err
}
