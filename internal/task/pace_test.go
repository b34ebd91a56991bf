package task

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/exeat/exeat/internal/audit"
)

func TestAFloodIsSlowedDownAndNoneOfItIsLost(t *testing.T) {
	for _, longest := range []time.Duration{0, 2 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			const flood = 3000
			var single, counted atomic.Uint64
			p := NewPacer(longest, func(r audit.Record) { counted.Add(r.Count) })
			began := time.Now()
			var all sync.WaitGroup
			for range flood {
				all.Go(func() {
					if p.Turn(t.Context(), audit.Record{}) {
						single.Add(1)
					}
				})
				synctest.Wait()
			}
			all.Wait()
			p.Flush()
			allowed := refusalBurst + uint64(refusalRate*time.Since(began).Seconds())
			if single.Load() < refusalBurst || single.Load() > allowed || single.Load()+counted.Load() != flood || time.Since(began) > max(longest, foldPause) {
				t.Errorf("%d were recorded and %d counted, in %s", single.Load(), counted.Load(), time.Since(began))
			}
		})
	}
}
