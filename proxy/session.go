package proxy

import (
	"context"
	"crypto/tls"
	"maps"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/proxy/internal/recent"
	"github.com/exeat/exeat/proxy/internal/sockets"
	"github.com/exeat/exeat/rules"
)

// A Session is one task's share of a Proxy: its connections on both sides. No
// connection to an origin serves two tasks.
//
// No other lock of this package is taken while mu is held.
type Session struct {
	proxy  *Proxy
	task   Task
	ctx    context.Context
	cancel context.CancelCauseFunc
	wasCut atomic.Bool // Cut has ended the session
	active sync.WaitGroup
	// handshakeSlots has a slot for each TLS handshake that is computing, and not waiting for its client.
	handshakeSlots chan struct{}
	// parserSlots has a slot for each body that is being parsed, since decoders and parsers take memory
	// that is not counted.
	parserSlots chan struct{}
	accounts    accounts
	// bufferBudget reserves memory for the kernel buffers of the task's sockets.
	bufferBudget sockets.Budget
	// unrecorded counts refused connections that wait for a record.
	unrecorded atomic.Int64
	// tls has the keys of session tickets, so a ticket is valid only within its task.
	tls *tls.Config
	// largeWindows counts the streams that have one.
	largeWindows atomic.Int32
	// recent caches what origins have sent to the task: answers to look-ups of ids, and upload URLs.
	recent recent.Cache
	// handlerState has, by protocol, a function that returns what the task's intercepted connections share.
	handlerState sync.Map
	// qualifier is set by QualifyNames.
	qualifier func(rules.Host) rules.Host

	mu          sync.Mutex
	connections quota
	requests    quota
	streams     map[*stream]struct{}
	wildcards   map[rules.Host]struct{}
	transports  map[transportKey]transport
	idleTimer   *time.Timer
	closedIdle  time.Time // when closeIdleOrigins last ran
}

// A quota counts a task's connections or requests against a fixed maximum.
type quota struct {
	what      string
	used, max int
}

func taskEnded() *rules.Refusal {
	return &rules.Refusal{Reason: rules.TaskEnded, Message: "the task has ended"}
}

// Open starts a task's session.
func (p *Proxy) Open(task Task) *Session {
	s := &Session{
		proxy:          p,
		tls:            p.newServerConfig(),
		task:           task,
		accounts:       p.pools.open(),
		connections:    quota{what: "connections open", max: maxConnections},
		requests:       quota{what: "requests under way", max: maxRequests},
		handshakeSlots: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)),
		parserSlots:    make(chan struct{}, max(1, min(runtime.GOMAXPROCS(0)/2, p.config.Limits.Parsers()))),
		streams:        map[*stream]struct{}{},
		wildcards:      map[rules.Host]struct{}{},
		transports:     map[transportKey]transport{},
	}
	s.bufferBudget = sockets.Budget{Account: s.accounts.buffers, OnExhausted: s.closeIdleOrigins}
	s.idleTimer = time.AfterFunc(originIdleTimeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if len(s.streams) == 0 {
			s.dropTransportsLocked()
		}
	})
	s.idleTimer.Stop()
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	return s
}

// Cut stops the task's traffic at once, and refuses later requests for the same
// reason. Connections are reset, so that not even the kernel's buffers drain.
func (s *Session) Cut(why rules.Refusal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.wasCut.Store(true)
		s.cancelLocked(&why)
	}
}

// cancelLocked ends the session's context and all its streams. The first reason is the one that is kept.
func (s *Session) cancelLocked(why *rules.Refusal) {
	s.cancel(why)
	for st := range s.streams {
		st.cancel(context.Cause(s.ctx))
	}
}

// Close closes the task's connections and waits until all are recorded. Later
// requests are refused as task_ended, unless it was cut off.
func (s *Session) Close() {
	s.mu.Lock()
	s.cancelLocked(taskEnded())
	s.mu.Unlock()
	s.active.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropTransportsLocked()
	s.idleTimer.Stop()
	s.wildcards = nil
}

// Rejudge cuts whatever is under way that the task's policy no longer lets pass.
func (s *Session) Rejudge() {
	policy := s.task.Policy()
	s.mu.Lock()
	streams := slices.Collect(maps.Keys(s.streams))
	s.dropTransportsLocked()
	s.mu.Unlock()
	for _, st := range streams {
		st.rejudge(policy)
	}
}

// dropTransportsLocked discards the task's connection pools. It does not wait for them to close, because
// an origin that does not read can block TLS's close_notify.
func (s *Session) dropTransportsLocked() {
	for _, transport := range s.transports {
		go transport.CloseIdleConnections()
	}
	clear(s.transports)
}

// closeConn closes a connection of a session that has ended, with a reset if the session was cut off.
func (s *Session) closeConn(conn net.Conn) {
	if s.wasCut.Load() {
		sockets.Abort(conn)
	} else {
		_ = conn.Close()
	}
}

// Connections counts the task's open connections.
func (s *Session) Connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.connections.used
}

// acquire takes one unit of q until release returns it. Close waits for that.
func (s *Session) acquire(q *quota) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	if q.used == q.max {
		return limitExceeded("the task already has %d %s", q.max, q.what)
	}
	q.used++
	s.active.Add(1)
	return nil
}

func (s *Session) release(q *quota) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q.used--
	s.active.Done()
}

// countWildcard counts a host that only a wildcard allows. The bound limits how much data a task can leak to a name
// server through the names that it picks.
func (s *Session) countWildcard(host rules.Host) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := s.wildcards[host]; !known && len(s.wildcards) == maxWildcardNames {
		return limitExceeded("the task has already used %d hosts under wildcards", maxWildcardNames)
	}
	s.wildcards[host] = struct{}{}
	return nil
}
