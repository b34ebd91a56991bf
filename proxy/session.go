package proxy

import (
	"context"
	"fmt"
	"net/http"
	"sync"

	"github.com/exeat/exeat/rules"
)

// A Session is one task's share of a Proxy: its connections on both sides. No
// connection to an origin serves two tasks.
type Session struct {
	proxy *Proxy
	task  Task
	ctx   context.Context
	end   context.CancelCauseFunc
	busy  sync.WaitGroup

	mu          sync.Mutex
	connections quota
	requests    quota
	inspections quota
	wildcards   map[rules.Host]struct{}
	transports  map[pool]*http.Transport
}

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
		proxy:       p,
		task:        task,
		connections: quota{what: "connections open", max: maxConnections},
		requests:    quota{what: "requests under way", max: maxRequests},
		inspections: quota{what: "bodies held for inspection", max: maxInspections},
		wildcards:   map[rules.Host]struct{}{},
		transports:  map[pool]*http.Transport{},
	}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	return s
}

// Close cuts the task's connections and waits until all are recorded. Later
// requests are refused as task_ended.
func (s *Session) Close() {
	s.mu.Lock()
	s.end(taskEnded())
	s.mu.Unlock()
	s.busy.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, transport := range s.transports {
		transport.CloseIdleConnections()
	}
	s.transports, s.wildcards = nil, nil
}

// Connections counts the task's open connections.
func (s *Session) Connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.connections.used
}

// take uses up one of q until give returns it. Close waits for that.
func (s *Session) take(q *quota) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return taskEnded()
	}
	if q.used == q.max {
		return &rules.Refusal{Reason: rules.LimitExceeded, Message: fmt.Sprintf("the task already has %d %s", q.max, q.what)}
	}
	q.used++
	s.busy.Add(1)
	return nil
}

func (s *Session) give(q *quota) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q.used--
	s.busy.Done()
}

// countWildcard bounds how much a task can say to a name server through the
// names that it picks.
func (s *Session) countWildcard(host rules.Host) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := s.wildcards[host]; !known && len(s.wildcards) == maxWildcardNames {
		return &rules.Refusal{Reason: rules.LimitExceeded, Message: fmt.Sprintf("the task has already used %d hosts under wildcards", maxWildcardNames)}
	}
	s.wildcards[host] = struct{}{}
	return nil
}
