package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/internal/source"
)

// A secret that is stored in Vault exists before the task uses it, and can be in any response or
// request. So the broker reads the stored secrets before the task's first request, and again when
// they may have changed. It never mints a secret for that: one that is not minted cannot leak.

// storedCheckInterval is how often a busy task looks for stored secrets that are due to be read again.
const storedCheckInterval = 15 * time.Second

// errNotStored ends a fetch that was only to read a stored secret, and has found a source that mints.
var errNotStored = errors.New("the source does not store its secret")

// storedSecrets has the caches of one policy whose source may be a store.
type storedSecrets struct {
	caches []*leaseCache
	// mu is held while requests wait for a read, so that none overtakes it.
	mu sync.Mutex
	// nextCheck is in nanoseconds of the wall clock, which goes on while a machine sleeps.
	nextCheck atomic.Int64
}

// isDue reports whether it is time for the next check, or the clock was set back.
func (s *storedSecrets) isDue() bool {
	wait := time.Duration(s.nextCheck.Load() - time.Now().UnixNano())
	return wait <= 0 || wait > storedCheckInterval
}

// refresh reads the secrets that are unread or old. It waits for a source unless that failed
// the last time, so that an outage delays the task's other requests only once.
func (s *storedSecrets) refresh() {
	if s == nil || !s.isDue() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isDue() {
		return
	}
	var awaited []*fetchCall
	for _, cache := range s.caches {
		call, isRetry := cache.readStored()
		if call != nil && !isRetry {
			awaited = append(awaited, call)
		}
	}
	for _, call := range awaited {
		_ = call.wait(context.Background()) // It fails only when its context ends.
	}
	s.nextCheck.Store(time.Now().Add(storedCheckInterval).UnixNano())
}

// readStored starts to read the cache's secret if that may be stored and is unread or old.
// It returns the fetch unless the cache has a live secret, and whether an earlier fetch has failed.
func (c *leaseCache) readStored() (call *fetchCall, isRetry bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed != nil || c.mints {
		return nil, false
	}
	if c.current.Live() && !c.current.Due() {
		return nil, false
	}
	if last := c.lastFetch; last != nil {
		isOverdue := last.ended.IsZero() && time.Now().After(last.waitUntil)
		isRetry = last.err != nil || isOverdue
	}
	// A source that stays broken is on record once, and again whenever a request needs its secret.
	call = c.startFetch(c.fetchIfStored, isRetry)
	if c.current.Live() {
		return nil, false
	}
	return call, isRetry
}

// fetchIfStored fetches the cache's secret unless that would mint one.
func (c *leaseCache) fetchIfStored(ctx context.Context) (*source.Lease, error) {
	stored, err := c.source.IsStored(ctx)
	if err != nil {
		return nil, err
	}
	if !stored {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.mints = true
		return nil, errNotStored
	}
	return c.source.Fetch(ctx)
}

// ensureKnown fails if the cache's source may store a secret that the broker has never read.
func (c *leaseCache) ensureKnown(ctx context.Context) error {
	if c.source.IsStored == nil || c.isKnown.Load() {
		return nil
	}
	call, _ := c.readStored()
	if call == nil {
		return nil
	}
	_, err := c.waitFor(ctx, call)
	// A secret that Vault does not have, or denies to the gateway, does not count as one of the task's.
	if errors.Is(err, errNotStored) || source.IsWithdrawn(err) {
		c.isKnown.Store(true)
		return nil
	}
	return err
}

// ReadStored reads the secrets that the policy takes from a store in Vault, so that [Broker.Mask]
// knows them. The error names one that could not be read.
func (b *Broker) ReadStored(ctx context.Context) error {
	stored := b.snapshot.Load().stored
	if stored == nil {
		return nil
	}
	stored.refresh()
	for _, c := range stored.caches {
		if err := c.ensureKnown(ctx); err != nil {
			return fmt.Errorf("the secret of %s: %w", c.name, err)
		}
	}
	return nil
}

// KnowsStored reports whether the broker has read each secret that the policy takes from a store in Vault.
func (b *Broker) KnowsStored() bool {
	stored := b.snapshot.Load().stored
	return stored == nil || !slices.ContainsFunc(stored.caches, func(c *leaseCache) bool { return !c.isKnown.Load() })
}

// newStoredSecrets returns nil if no source may be a store.
func newStoredSecrets(sources openSources) *storedSecrets {
	var caches []*leaseCache
	for _, c := range sources.caches {
		if c.source.IsStored != nil {
			caches = append(caches, c)
		}
	}
	if caches == nil {
		return nil
	}
	return &storedSecrets{caches: caches}
}
