package source

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// A keeper owns grants, and the goroutines that look after them.
type keeper struct {
	ctx     context.Context
	cancel  context.CancelFunc
	working sync.WaitGroup

	mu     sync.Mutex
	grants []*grant
}

func newKeeper() *keeper {
	k := new(keeper)
	k.ctx, k.cancel = context.WithCancel(context.Background())
	return k
}

// adopt owns g, and runs work until that returns or the keeper stops.
func (k *keeper) adopt(g *grant, work func(context.Context)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ctx.Err() == nil {
		k.grants = append(slices.DeleteFunc(k.grants, needsNoRevoking), g)
		k.working.Go(func() { work(k.ctx) })
	}
}

func (k *keeper) renew(g *grant, want time.Duration) {
	k.adopt(g, func(ctx context.Context) { g.keep(ctx, want) })
}

// stop ends the work, and returns the grants that are still to be revoked.
func (k *keeper) stop() []*grant {
	k.mu.Lock()
	k.cancel()
	k.grants = slices.DeleteFunc(k.grants, needsNoRevoking)
	grants := slices.Clone(k.grants)
	k.mu.Unlock()
	k.working.Wait()
	return grants
}

func needsNoRevoking(g *grant) bool { return g.cancel == nil || !g.live() }

// A tokenSlot holds the token in use, and lets one caller at a time replace it.
type tokenSlot struct {
	turn    chan struct{} // a lock whose wait a context can end
	current *grant
}

func newTokenSlot() *tokenSlot { return &tokenSlot{turn: make(chan struct{}, 1)} }

// get falls back on a token that is due but alive when no successor is to be had.
func (s *tokenSlot) get(ctx context.Context, successor func(context.Context, *grant) (*grant, error)) (*grant, error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, errors.New("the server did not answer in time")
	}
	if s.current.live() && !s.current.due() {
		return s.current, nil
	}
	next, err := successor(ctx, s.current)
	if err == nil {
		s.current = next
	} else if !s.current.live() {
		return nil, err
	}
	return s.current, nil
}
