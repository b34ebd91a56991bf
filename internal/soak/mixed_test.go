//go:build soak && linux

package soak

import (
	"flag"
	"testing"
	"time"

	"github.com/exeat/exeat/internal/audit"
)

var mixedTime = flag.Duration("mixed", 15*time.Minute, "how long TestMixedTraffic keeps its load up, at most an hour")

// What the process may have gained at rest. A leak for each request, task, reload or lease is far more.
const (
	// The pool of connections to Vault may be full or empty, and so may those of running tasks.
	spareDescriptors, spareGoroutines = 4, 12
	pooledDescriptors                 = 24
	pooledGoroutines                  = 3 * pooledDescriptors
	spareHeap                         = 2 * mib
	// The token of a task that has ended is remembered, with the reason, for the last 4,096.
	heapPerEndedTask = 4 * kib
	spareResident    = 24 * mib
)

func TestMixedTraffic(t *testing.T) {
	if *mixedTime < 15*time.Second || *mixedTime > time.Hour {
		t.Fatal("-mixed must be from 15s, in which a lease is replaced, to 1h, which bounds the log")
	}
	g := newGateway(t)
	g.leaseFromVault()
	g.serve()
	warm := g.endure("warm", min(*mixedTime/3, 30*time.Second), func(*sandbox, time.Duration) {})
	long := g.endure("long", *mixedTime, g.waitOut)
	g.stop()

	outcomes := append(warm.outcomes, long.outcomes...)
	g.checkNothingEscaped(outcomes)
	log := g.checkRecords(outcomes, noExcuse)
	events := func(kind audit.Kind, operation string) int {
		return g.count(func(r audit.Record) bool { return r.Kind == kind && r.Operation == operation && r.Reason == "" })
	}
	leases := g.count(func(r audit.Record) bool {
		return r.Kind == audit.Lease && r.Operation == "fetch" && r.Task == "long-enclosed"
	})
	if least := int(*mixedTime/(12*time.Second)) + 1; leases < least {
		t.Errorf("a task had %d leases, and needed at least %d", leases, least)
	}
	ended := events(audit.Task, "end")
	t.Logf("%d turns, %d reloads, %d tasks, %d leases, %d MiB of log", len(outcomes), events(audit.Admin, "reload"), ended, events(audit.Lease, "fetch"), log.size/mib)

	heap := spareHeap + int64(min(ended, 4096))*heapPerEndedTask
	compare(t, "with idle tasks", warm.idle, long.idle, usage{pooledGoroutines, pooledDescriptors, heap, spareResident})
	compare(t, "with no task", warm.empty, long.empty, usage{spareGoroutines, spareDescriptors, heap, spareResident})
}

// A stretch is a time under load, and what the gateway held after it: while the tasks still
// ran, which shows what a task piles up, and once they had ended.
type stretch struct {
	outcomes    []outcome
	idle, empty usage
}

func (g *gateway) endure(name string, d time.Duration, meanwhile func(*sandbox, time.Duration)) (s stretch) {
	l, boxes := g.mix(name)
	began, spent, done := time.Now(), g.metric("process_cpu_seconds_total"), make(chan struct{})
	go func() { defer close(done); meanwhile(boxes[0], d) }()
	defer func() { <-done }()
	// The world keeps all that it sees until it is asked.
	for over := false; !over; g.checkWire() {
		select {
		case <-done:
			over = time.Since(began) > d
		default:
		}
		time.Sleep(time.Second)
	}
	l.stop()
	l.demand(noExcuse)
	g.t.Logf("%s: %s, for which the gateway took %d s of a core", name, time.Since(began).Round(time.Second), g.metric("process_cpu_seconds_total")-spent)
	for _, box := range boxes {
		box.hangUp()
	}
	s.outcomes, s.idle = l.all(), g.atRest()
	for _, box := range boxes {
		_, err := g.admin.End(g.t.Context(), box.id)
		g.must(err)
	}
	s.empty = g.atRest()
	for _, gauge := range []string{"exeat_tasks", "exeat_connections", "exeat_leases", "exeat_revocations_pending"} {
		if n := g.metric(gauge); n != 0 {
			g.t.Errorf("%s is %d with no task", gauge, n)
		}
	}
	return s
}

func compare(t *testing.T, when string, before, after, spare usage) {
	t.Helper()
	t.Logf("%s, before: %s", when, before)
	t.Logf("%s, after:  %s", when, after)
	if after.goroutines > before.goroutines+spare.goroutines || after.descriptors > before.descriptors+spare.descriptors ||
		after.heap > before.heap+spare.heap || after.resident > before.resident+spare.resident {
		t.Errorf("%s, the gateway has gained more than %s", when, spare)
	}
}
