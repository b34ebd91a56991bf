package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/exeat/exeat/broker/internal/source"
)

const (
	// fetchPatience is how long after a fetch began requests still wait for it.
	// The fetch goes on until fetchTimeout, for the requests that come later.
	fetchPatience = 4 * time.Second
	fetchTimeout  = 10 * time.Second
	// retryPause is how long a failure is repeated without asking again, so that
	// a sandbox in a loop cannot flood a source that is down.
	retryPause = time.Second
	// revokeTries, a doubling pause apart, ride out a leader election in Vault.
	revokeTries      = 4
	revokeTryTime    = 2 * time.Second
	firstRevokePause = 250 * time.Millisecond
)

var (
	errClosed = errors.New("the task has ended")
	errStale  = errors.New("the secret had expired by the time it arrived")
	errSlow   = errors.New("the source did not answer in time")
)

// A holder owns the leases that one task has from one source.
type holder struct {
	broker *Broker
	name   string
	fetch  source.Fetch

	mu        sync.Mutex
	current   *source.Lease
	revocable []*source.Lease
	flight    *flight // the latest fetch
	closed    bool
}

// A flight is one fetch, shared by all requests that wait for it.
type flight struct {
	done  chan struct{}
	lease *source.Lease
	err   error
	began time.Time
	ended time.Time // zero while under way
	slow  sync.Once // records that requests gave up on it
}

// lease returns a live one, and fetches it if need be.
func (h *holder) lease(ctx context.Context) (*source.Lease, error) {
	lease, f, err := h.liveOrFlight()
	if err != nil || lease != nil {
		return lease, err
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(fetchPatience - time.Since(f.began)):
	case <-f.done:
	}
	if lease, err = h.outcome(f); errors.Is(err, errSlow) {
		// The fetch may yet succeed, and would then leave the refusal without a cause.
		f.slow.Do(func() { h.broker.record(Event{Operation: Fetch, Credential: h.name, Err: err}) })
	}
	return lease, err
}

func (h *holder) outcome(f *flight) (*source.Lease, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.closed:
		return nil, errClosed
	case f.ended.IsZero():
		return nil, errSlow
	case f.err != nil:
		return nil, f.err
	case f.lease.Expired():
		return nil, errStale
	}
	return f.lease, nil
}

func (h *holder) liveOrFlight() (*source.Lease, *flight, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.closed:
		return nil, nil, errClosed
	case !h.current.Live():
		return nil, h.launch(), nil
	case h.current.Due():
		h.launch()
	}
	return h.current, nil, nil
}

func (h *holder) launch() *flight {
	if f := h.flight; f != nil && (f.ended.IsZero() || f.err != nil && time.Since(f.ended) < retryPause) {
		return f
	}
	h.flight = &flight{done: make(chan struct{}), began: time.Now()}
	go h.fly(h.flight)
	return h.flight
}

// fly outlives the request that caused it: a mint that is given up midway would
// leave a lease that nobody can revoke.
func (h *holder) fly(f *flight) {
	defer close(f.done)
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	lease, err := h.fetch(ctx)
	if err == nil && lease.Expired() {
		err = errStale
	}
	if err != nil || h.broker.remember(h, lease.Secret) || lease.Revoke != nil {
		h.broker.record(Event{Operation: Fetch, Credential: h.name, Err: err})
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	f.lease, f.err, f.ended = lease, err, time.Now()
	if err == nil {
		h.current = lease
	} else if errors.As(err, new(source.Withdrawn)) {
		h.current = nil
	}
	if lease != nil && lease.Revoke != nil {
		h.revocable = append(slices.DeleteFunc(h.revocable, longExpired), lease)
	}
}

// longExpired allows for the margin by which a lease outlives our use of it.
func longExpired(l *source.Lease) bool {
	end := l.End()
	return !l.Guessed && !end.IsZero() && time.Since(end) > 2*time.Minute
}

func (h *holder) close(ctx context.Context) error {
	h.mu.Lock()
	f := h.flight
	h.closed, h.current = true, nil
	h.mu.Unlock()
	if f != nil {
		<-f.done
	}
	h.mu.Lock()
	leases := h.revocable
	h.revocable = nil
	h.mu.Unlock()

	var failure error
	for _, lease := range slices.Backward(leases) {
		err := revoke(ctx, lease)
		if err != nil && lease.Expired() && !lease.Guessed {
			continue
		}
		h.broker.record(Event{Operation: Revoke, Credential: h.name, Err: err})
		if err != nil {
			failure = fmt.Errorf("a lease of %s was not revoked, and stays valid until it expires: %w", h.name, err)
		}
	}
	return failure
}

func revoke(ctx context.Context, lease *source.Lease) error {
	for try, pause := 1, firstRevokePause; ; try, pause = try+1, pause*2 {
		// A server that hangs must not get all the time in one try.
		once, cancel := context.WithTimeout(ctx, revokeTryTime)
		err := lease.Revoke(once)
		if cancel(); err == nil || try == revokeTries || lease.Expired() && !lease.Guessed {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}
