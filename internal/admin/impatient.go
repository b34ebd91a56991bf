package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync"
	"time"
)

const (
	briefTimeout = 2 * time.Second
	// silenceSpan is how long a gateway that let briefTimeout pass is not asked.
	silenceSpan = 5 * time.Second
)

// silences has, by its socket, when a gateway last failed to answer.
type silences struct {
	mu    sync.Mutex
	since map[string]time.Time
}

// Impatient returns a client for those who ask all the time, so that one suspended gateway
// does not hold up each question to the others. Orders still go to all, and wait.
func (c Client) Impatient() Client {
	c.silences = &silences{since: map[string]time.Time{}}
	return c
}

func (s *silences) has(socket string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.since, func(_ string, at time.Time) bool { return time.Since(at) > silenceSpan })
	return !s.since[socket].IsZero()
}

func (s *silences) add(socket string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.since[socket] = time.Now()
}

func askBriefly[T any](ctx context.Context, s *silences, e endpoint, path string) (answer T, err error) {
	if !s.has(e.socket) {
		answer, err = exchange[T](ctx, briefTimeout, e, http.MethodGet, path, nil)
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return answer, err
		}
		s.add(e.socket)
	}
	return answer, fmt.Errorf("a gateway (%s) does not answer, and may be suspended", e.name)
}
