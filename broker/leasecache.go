package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/internal/panics"
	"github.com/exeat/exeat/internal/source"
)

const (
	// fetchWait is how long after a fetch began requests still wait for it.
	// The fetch goes on until fetchTimeout, for the requests that come later.
	fetchWait    = 4 * time.Second
	fetchTimeout = 10 * time.Second
	// retryPause is how long a failure is repeated without asking again, so that
	// a sandbox in a loop cannot flood a source that is down.
	retryPause = time.Second
)

var (
	errClosed  = errors.New("the task has ended")
	errRetired = errors.New("the policy no longer has the source")
	errStale   = errors.New("the secret had expired by the time it arrived")
	errSlow    = errors.New("the source did not answer in time")
)

// A leaseCache owns the leases that one task has from one source. It serves the current one,
// fetches a successor when that is due, and keeps each until it is revoked.
type leaseCache struct {
	broker  *Broker
	name    string // of the credential
	source  source.Source
	keys    []sourceID     // the sources that it mints with
	session source.Session // nil unless the source has one
	history secretHistory
	// isKnown is set once the source has given its secret, or has said that it has none.
	isKnown atomic.Bool

	mu        sync.Mutex
	current   *source.Lease
	revocable []*source.Lease
	lastFetch *fetchCall
	failures  int   // of the latest fetches, in a row
	mints     bool  // the source is known not to be a store
	closed    error // why the cache gives no more leases
}

// A fetchCall is one fetch, shared by all requests that wait for it.
type fetchCall struct {
	done chan struct{}
	// waitUntil is when requests stop waiting for it.
	waitUntil time.Time
	// isQuiet says that the fetch does not record its own failure.
	isQuiet bool
	// recordRefusal records why requests got nothing, if the fetch itself does not.
	recordRefusal sync.Once

	// The cache's mu guards these.
	lease *source.Lease
	err   error
	ended time.Time // zero while under way
}

// lease returns a live lease, and fetches one if need be.
func (c *leaseCache) lease(ctx context.Context) (*source.Lease, error) {
	lease, call, err := c.currentOrFetch()
	if err != nil || lease != nil {
		return lease, err
	}
	lease, err = c.waitFor(ctx, call)
	if errors.Is(err, errNotStored) {
		return c.lease(ctx) // That fetch was not allowed to mint.
	}
	return lease, err
}

// currentOrFetch returns the current lease if it is live, and otherwise a fetch to wait for.
func (c *leaseCache) currentOrFetch() (*source.Lease, *fetchCall, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed != nil:
		return nil, nil, c.closed
	case !c.current.Live():
		return nil, c.startFetch(c.source.Fetch, false), nil
	case c.current.Due():
		c.startFetch(c.source.Fetch, false)
	}
	return c.current, nil, nil
}

// waitFor waits for a fetch on behalf of a request.
func (c *leaseCache) waitFor(ctx context.Context, call *fetchCall) (*source.Lease, error) {
	if err := call.wait(ctx); err != nil {
		return nil, err
	}
	lease, err := c.resultOf(call)
	// A slow fetch may yet succeed. Like a quiet one, it would leave the refusal without a recorded cause.
	if errors.Is(err, errSlow) || (call.isQuiet && isFailure(err)) {
		call.recordRefusal.Do(func() { c.broker.record(Event{Operation: Fetch, Credential: c.name, Err: err}) })
	}
	return lease, err
}

// isFailure reports whether err, the result of a fetch, is a fault of the source.
func isFailure(err error) bool { return err != nil && !errors.Is(err, errNotStored) }

// wait returns when the fetch has ended, or has taken too long. It fails only if ctx ends first.
func (call *fetchCall) wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(time.Until(call.waitUntil)):
	case <-call.done:
	}
	return nil
}

func (c *leaseCache) resultOf(call *fetchCall) (*source.Lease, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed != nil:
		return nil, c.closed
	case call.ended.IsZero():
		return nil, errSlow
	case call.err != nil:
		return nil, call.err
	case call.lease.Expired():
		return nil, errStale
	}
	return call.lease, nil
}

// startFetch starts a fetch, unless one is under way or has only just failed. The caller holds c.mu.
func (c *leaseCache) startFetch(fetch source.Fetch, isQuiet bool) *fetchCall {
	if last := c.lastFetch; last != nil {
		justFailed := isFailure(last.err) && time.Since(last.ended) < c.retryPause()
		if last.ended.IsZero() || justFailed {
			return last
		}
	}
	waitUntil := time.Now().Add(cmp.Or(c.source.Timeout, fetchWait))
	c.lastFetch = &fetchCall{done: make(chan struct{}), waitUntil: waitUntil, isQuiet: isQuiet}
	go c.runFetch(c.lastFetch, fetch)
	return c.lastFetch
}

// retryPause returns how long the last failure is repeated. The caller holds c.mu.
func (c *leaseCache) retryPause() time.Duration {
	const maxDoublings = 16
	doubled := retryPause << min(max(c.failures-1, 0), maxDoublings)
	return min(doubled, cmp.Or(c.source.MaxRetryPause, retryPause))
}

// runFetch fetches a lease, has its secret scrubbed, and only then makes it current. It outlives the
// request that caused it: a mint that is given up midway would leave a lease that nobody can revoke.
func (c *leaseCache) runFetch(call *fetchCall, fetch source.Fetch) {
	defer close(call.done)
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(c.source.Timeout, fetchTimeout))
	defer cancel()
	var lease *source.Lease
	var err error
	if fault := panics.Catch("credential", func() { lease, err = fetch(ctx) }); fault != nil {
		err = fault
	}
	if err == nil && lease.Expired() {
		err = errStale
	}
	if err == nil {
		isNew := c.broker.remember(&c.history, lease.Secret)
		c.isKnown.Store(true)
		if isNew || lease.Revoke != nil {
			warning := shortSecretWarning(c.name, lease.Secret)
			c.broker.record(Event{Operation: Fetch, Credential: c.name, Warning: warning})
		}
	} else if !call.isQuiet && isFailure(err) && !c.wasCutShort() {
		c.broker.record(Event{Operation: Fetch, Credential: c.name, Err: err})
	}
	c.finishFetch(call, lease, err)
}

// wasCutShort reports whether the broker has stopped the source's fetch, whose failure is then no news.
func (c *leaseCache) wasCutShort() bool { return c.source.Stop != nil && !c.isOpen() }

func (c *leaseCache) finishFetch(call *fetchCall, lease *source.Lease, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	call.lease = lease
	call.err = err
	call.ended = time.Now()
	c.failures++
	if err == nil {
		c.failures = 0
		c.current = lease
	} else if source.IsWithdrawn(err) {
		c.current = nil
	}
	if lease != nil && lease.Revoke != nil {
		c.revocable = append(slices.DeleteFunc(c.revocable, isLongExpired), lease)
	}
}

// isLongExpired reports whether a lease has ended, even with the margin by which it outlives our use of it.
func isLongExpired(l *source.Lease) bool {
	end := l.End()
	return !l.Guessed && !end.IsZero() && time.Since(end) > 2*time.Minute
}

// count returns the number of unexpired leases, including those that have a successor but are still to be revoked.
func (c *leaseCache) count() (n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed != nil {
		return 0
	}
	for _, lease := range c.revocable {
		if lease != c.current && !lease.Expired() {
			n++
		}
	}
	if c.current != nil && !c.current.Expired() {
		n++
	}
	return n
}

// stop refuses leases from now on, and returns the last fetch that there will be, or nil.
func (c *leaseCache) stop(why error) *fetchCall {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = cmp.Or(c.closed, why)
	c.current = nil
	if c.source.Stop != nil {
		c.source.Stop()
	}
	return c.lastFetch
}

func (c *leaseCache) isOpen() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closed == nil
}
