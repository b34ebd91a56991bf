// Package webhook sends alerts and approvals to one URL, signed as the Standard Webhooks
// specification says. Delivery never delays the caller.
package webhook

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/exeat/exeat/internal/upstream"
)

// Bounds on the queue of each type of event. Past either, a new event is dropped and counted.
const (
	maxQueued      = 1024
	maxQueuedBytes = 8 << 20
)

// A Sender is an [audit.Sink] that delivers events to a webhook. It has a queue for each type of
// event, so that a sandbox that floods one type neither displaces nor delays another. Order holds within a type.
type Sender struct {
	endpoint endpoint
	onLoss   func(error)
	// closing is closed when Close starts, and ctx ends when its time is up.
	closing chan struct{}
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu     sync.Mutex
	closed bool
	queues map[string]*queue // each has one goroutine, and is removed when it is empty
}

type queue struct {
	events         []event
	bytes, dropped int
}

type event struct {
	id   string
	body []byte // nil if the data was not JSON
}

// An envelope is the body of a request.
type envelope struct {
	Type      string          `json:"type"`
	Timestamp time.Time       `json:"timestamp"`
	Data      json.RawMessage `json:"data"`
}

// New checks the URL and the secret, and starts nothing. Each event that is lost is
// reported to failed, which may be nil. It is called from the sender's own goroutines,
// several at once, and never from Send. No error quotes the URL or the secret.
func New(url, secret string, dialer upstream.Dialer, onLoss func(error)) (*Sender, error) {
	to, err := newEndpoint(url, secret, dialer)
	if err != nil {
		return nil, err
	}
	if onLoss == nil {
		onLoss = func(error) {}
	}
	s := &Sender{endpoint: to, onLoss: onLoss, closing: make(chan struct{}), queues: map[string]*queue{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// Send queues a copy of data and returns at once. The type must be one of the
// program's own few, never a sandbox's text. Once Close is called it does nothing.
func (s *Sender) Send(eventType string, data json.RawMessage) {
	// If data is not JSON, the body is nil and deliver reports the event as lost.
	body, _ := json.Marshal(envelope{Type: eventType, Timestamp: time.Now().UTC(), Data: data})
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	q := s.queues[eventType]
	if q == nil {
		q = &queue{}
		s.queues[eventType] = q
		s.workers.Go(func() { s.drain(eventType, q) })
	}
	if len(q.events) >= maxQueued || q.bytes+len(body) > maxQueuedBytes {
		q.dropped++
		return
	}
	q.events = append(q.events, event{id: "msg_" + rand.Text(), body: body})
	q.bytes += len(body)
}

// Close delivers what is queued for as long as ctx allows, and reports the rest as lost.
func (s *Sender) Close(ctx context.Context) {
	s.mu.Lock()
	if !s.closed {
		s.closed = true
		close(s.closing)
	}
	s.mu.Unlock()
	stop := context.AfterFunc(ctx, s.cancel)
	defer stop()
	s.workers.Wait()
	s.cancel()
	s.endpoint.client.CloseIdleConnections()
}

// drain delivers the events of one queue until it is empty, and reports those that are lost.
func (s *Sender) drain(eventType string, q *queue) {
	abandoned := 0
	for {
		e, dropped, more := s.next(eventType, q)
		if dropped > 0 {
			s.reportDropped(dropped, eventType, "the queue was full")
		}
		if !more {
			break
		}
		err := s.deliver(e)
		if err != nil && s.ctx.Err() != nil {
			abandoned++
		} else if err != nil {
			s.onLoss(fmt.Errorf("webhook: gave up on %s event %s: %w", eventType, e.id, err))
		}
	}
	if abandoned > 0 {
		s.reportDropped(abandoned, eventType, "the gateway is stopping")
	}
}

func (s *Sender) reportDropped(count int, eventType, why string) {
	s.onLoss(fmt.Errorf("webhook: dropped %d %s events, since %s; see the audit log for them", count, eventType, why))
}

// next takes the oldest event and the count of drops. If the queue is empty, it removes the queue.
func (s *Sender) next(eventType string, q *queue) (e event, dropped int, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	dropped = q.dropped
	q.dropped = 0
	if len(q.events) == 0 {
		delete(s.queues, eventType)
		return event{}, dropped, false
	}
	e = q.events[0]
	q.events[0] = event{}
	q.events = q.events[1:]
	q.bytes -= len(e.body)
	return e, dropped, true
}
