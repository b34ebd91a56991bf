package gateway

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/store"
	"github.com/exeat/exeat/rules"
)

const (
	// The pause between rounds doubles from the first to the last while debts are left.
	firstCollectPause = 500 * time.Millisecond
	lastCollectPause  = 30 * time.Second
	collectTimeout    = 5 * time.Second
	maxCollecting     = 8
)

// collect revokes what no broker is left to: the leases of a process that was killed,
// and those whose revocation failed as their task ended.
func (s *server) collect(ctx context.Context) {
	var failed sync.Map // the debts whose failure is on record
	for pause := firstCollectPause; ; {
		if s.collectOnce(ctx, &failed); s.pending.Load() == 0 {
			pause = lastCollectPause
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			pause = min(2*pause, lastCollectPause)
		case <-s.owed:
			// One round serves all the tasks that end together.
			pause = firstCollectPause
			select {
			case <-ctx.Done():
			case <-time.After(pause):
			}
		}
	}
}

func (s *server) collectOnce(ctx context.Context, failed *sync.Map) {
	debts, err := s.store.Debts()
	if err != nil {
		return
	}
	down := map[string]bool{s.name: true}
	debts = slices.DeleteFunc(debts, func(d store.Debt) bool {
		if _, known := down[d.Gateway]; !known {
			down[d.Gateway] = s.isDown(d.Gateway)
		}
		_, held := s.brokers.Load(d.Broker)
		return held || !down[d.Gateway]
	})
	s.pending.Store(int64(len(debts)))
	var collecting errgroup.Group
	collecting.SetLimit(maxCollecting)
	for _, d := range debts {
		collecting.Go(func() error {
			if ctx.Err() == nil && s.collectDebt(ctx, d, failed) && s.store.Settle(d.ID) == nil {
				failed.Delete(d.ID)
				s.pending.Add(-1)
			}
			return nil
		})
	}
	_ = collecting.Wait()
}

// collectDebt reports whether there is no more to do for d.
func (s *server) collectDebt(ctx context.Context, d store.Debt, failed *sync.Map) bool {
	if !d.Until.IsZero() && time.Now().After(d.Until) {
		return true
	}
	once, cancel := context.WithTimeout(ctx, collectTimeout)
	defer cancel()
	err := broker.Collect(once, s.vault, s.store.Key(), d.Debt)
	// Another gateway may have the rights that this one lacks.
	over := err == nil || errors.Is(err, broker.ErrHopeless) && d.Gateway == s.name
	r := audit.Record{Kind: audit.Lease, Operation: string(broker.Revoke), Task: d.Task, Credential: d.Credential}
	if err != nil {
		r.Reason, r.Message = rules.CredentialUnavailable, err.Error()
	}
	if _, told := failed.Swap(d.ID, true); err == nil || !told && ctx.Err() == nil {
		s.Record(r)
	}
	return over
}
