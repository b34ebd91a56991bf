package budget

import (
	"slices"
	"time"
)

// In a fleet, each gateway has a replica of a task's ledger. A replica leases quota from the shared store
// before it spends any, so the fleet stays within the limits although most charges never reach the store.
// A replica that runs short has the others return what they have not used.

const (
	// ReportInterval is how often [Ledger.Report] is to be called.
	ReportInterval = 2 * time.Second
	// idleTime is how long a replica keeps quota that it does not use.
	idleTime = 5 * time.Second
	// exhaustedRetry is how long the store is not asked again for a counter of which it had nothing left.
	exhaustedRetry = time.Second
	// busyRetry replaces exhaustedRetry for what time brings back: slots, permits and reservations.
	busyRetry = 50 * time.Millisecond
	// firstRecallPause is the first wait for other gateways to return quota. Each further wait is twice
	// as long, up to exhaustedRetry.
	firstRecallPause = 10 * time.Millisecond
)

// A quotaLease is a replica's part of one counter.
type quotaLease struct {
	// leased is the total that the replica may use, and used is how much of it is booked.
	leased, used int64
	// stored has the Leased and the Used that the store last got.
	stored Quota
	// unusedElsewhere is what other live gateways had leased and not used at that time.
	unusedElsewhere int64
	lastUse         time.Time
	// retryAt is when the store may be asked again, after it had too little.
	retryAt time.Time
	// isRecalled says that another gateway waits for one of these slots.
	isRecalled bool
}

// isStale reports whether the store's numbers differ from the lease's.
func (q *quotaLease) isStale() bool {
	return q.stored != Quota{Leased: max(q.leased, q.used), Used: q.used}
}

func (l *Ledger) isReplica() bool { return l.config.SharedStore != nil }

// lease returns the replica's lease on a counter, which it creates empty if there is none.
func (l *Ledger) lease(c Counter) *quotaLease {
	if l.leases[c] == nil {
		l.leases[c] = &quotaLease{}
	}
	return l.leases[c]
}

// unusedElsewhere returns what other live gateways had leased of a counter, and not used, when the store was
// last asked. For a model counter, that is what their calls had reserved.
func (l *Ledger) unusedElsewhere(c Counter) int64 {
	if lease := l.leases[c]; lease != nil {
		return lease.unusedElsewhere
	}
	return 0
}

// limitOf returns the limit of a counter of any kind, or zero if it has none.
func (l *Ledger) limitOf(c Counter) int64 {
	switch c.Kind {
	case slots:
		return l.limits[c.Service].Concurrent
	case permits:
		return l.limits[c.Service].Rate.Count
	}
	return l.caps[c]
}

// prepareReplica refuses a charge while the gateway is cut off from its fleet, or returns the call of the
// store that must come before the charge. It does neither if the charge can be decided here.
func (l *Ledger) prepareReplica(c Charge, now time.Time) Result {
	if !l.isReplica() || c.Operation == Consult {
		return Result{}
	}
	// Of the final charges, only a refusal needs quota, to tell whether it is past the limit.
	if c.isFinal() && (c.Operation != Refused || c.skipStore) {
		return Result{}
	}
	if !c.isFinal() && l.config.SharedStore.Check() != nil {
		return Result{Refusal: StoreUnreachable()}
	}
	if c.Operation == Mark && l.config.Parent == nil && !containsAll(l.sharedMarks, c.Marks) {
		marks := c.Marks
		return Result{ioBeforeRetry: func() error { return l.shareMarks(marks) }}
	}
	if request := l.prepareModelCall(c, now); request != nil {
		return Result{ioBeforeRetry: request}
	}
	var buffer [16]increment
	needs := c.appendNeeds(buffer[:0])
	if slices.ContainsFunc(needs, func(need increment) bool { return l.mustLease(need, now) }) {
		// The function gets a copy, so that buffer stays on the stack.
		cloned := slices.Clone(needs)
		return Result{ioBeforeRetry: func() error { return l.acquireQuota(cloned) }}
	}
	return Result{}
}

// appendNeeds appends the quota that a replica must have to decide a charge as a single gateway would.
func (c Charge) appendNeeds(to []increment) []increment {
	switch c.Operation {
	case Send, Receive, Refused:
		return c.appendIncrements(to)
	case Peek:
		return c.appendAdmission(to)
	case Admit:
		for _, scope := range c.scopes() {
			to = append(to, increment{Counter{Service: scope, Kind: slots}, c.slots()})
			to = append(to, increment{Counter{Service: scope, Kind: permits}, 1})
		}
		return c.appendAdmission(to)
	}
	return to
}

// mustLease reports whether the store has to be asked before an increment can be decided.
func (l *Ledger) mustLease(need increment, now time.Time) bool {
	if l.limitOf(need.Counter) == 0 || need.amount == 0 {
		return false
	}
	lease := l.lease(need.Counter)
	if lease.used+need.amount <= lease.leased {
		return false
	}
	if !now.Before(lease.retryAt) {
		return true
	}
	if !need.isCumulative() {
		return false
	}
	// The store may be skipped only while the local check refuses all that is not leased.
	leasedInAll := l.spent[need.Counter] - lease.used + lease.leased
	return leasedInAll < l.caps[need.Counter]
}

// acquireQuota returns once the replica has leased what it needs, or no gateway has any to return.
func (l *Ledger) acquireQuota(needs []increment) error {
	// By then, a gateway that has not returned its quota counts as lost.
	deadline := time.Now().Add(l.config.SharedStore.Grace() + exhaustedRetry)
	for pause := firstRecallPause; ; pause = min(2*pause, exhaustedRetry) {
		mayWait := time.Now().Before(deadline)
		retry, err := l.updateStore(needs, mayWait)
		if !retry {
			return err
		}
		time.Sleep(pause)
	}
}

// syncStore reports the replica's numbers to the store, and reads those of the others.
func (l *Ledger) syncStore() error {
	_, err := l.updateStore(nil, false)
	return err
}

// updateStore reports what the replica has used, and leases what it needs. If mayWait is set, it reports
// whether to try again after other gateways have had time to return quota.
func (l *Ledger) updateStore(needs []increment, mayWait bool) (retry bool, err error) {
	l.storeMu.Lock()
	defer l.storeMu.Unlock()
	if needs != nil {
		if err := l.config.SharedStore.Check(); err != nil {
			return false, err
		}
	}
	requests, isNeeded := l.quotaRequests(needs)
	if needs != nil && !isNeeded {
		// Another charge has leased enough while this one waited for storeMu.
		return false, nil
	}
	leasedBefore := map[Counter]int64{}
	err = l.config.SharedStore.UpdateQuotas(func(state QuotaState) QuotaUpdate {
		// Counters that only other replicas have used are read too, for the usage.
		for _, quota := range state.Quotas {
			if requests[quota.Counter] == nil && !quota.Own {
				requests[quota.Counter] = &quotaRequest{Counter: quota.Counter}
			}
		}
		update := QuotaUpdate{FullAt: Spent{}}
		for c, request := range requests {
			leasedBefore[c] = request.leased
			request.resolve(state, &update)
		}
		return update
	})
	if err != nil {
		return false, err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for c, request := range requests {
		willRetry := mayWait && request.isCumulative() && request.othersCanHelp()
		retry = retry || willRetry
		l.applyQuota(request, request.leased-leasedBefore[c], willRetry)
	}
	return retry, nil
}

// quotaRequests returns a request for each of the replica's leases, and reports whether any asks for more.
func (l *Ledger) quotaRequests(needs []increment) (requests map[Counter]*quotaRequest, isNeeded bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	totals := Spent{}
	for _, need := range needs {
		if l.mustLease(need, now) {
			totals[need.Counter] = l.lease(need.Counter).used + need.amount
		}
	}
	requests = map[Counter]*quotaRequest{}
	for c, lease := range l.leases {
		if c.isModel() && l.caps[c] > 0 {
			// One call may have used more than it had reserved. The others keep their reservations.
			lease.leased = max(lease.leased, l.inUse(c))
		}
		request := &quotaRequest{
			Counter: c,
			limit:   l.limitOf(c),
			used:    lease.used,
			leased:  lease.leased,
			need:    totals[c],
			idle:    now.Sub(lease.lastUse),
		}
		if c.Kind == permits && request.limit > 0 {
			period := l.limits[c.Service].Rate.Per
			request.refillTime = max(period/time.Duration(request.limit), time.Nanosecond)
		}
		requests[c] = request
	}
	return requests, len(totals) > 0
}

// applyQuota takes the outcome of a stored request into the lease, and sets when the store may be asked again.
func (l *Ledger) applyQuota(r *quotaRequest, gained int64, willRetry bool) {
	lease := l.lease(r.Counter)
	// The gain is added, since some quota may have been given up during the update. What was used beyond
	// the lease is no gain: the replica never has more than the store says.
	lease.leased = min(lease.leased+gained, r.leased)
	lease.stored = Quota{Leased: r.leased, Used: r.used}
	lease.unusedElsewhere = r.unusedElsewhere
	if r.isCumulative() {
		l.spent[r.Counter] = lease.used + r.leasedElsewhere
	}
	now := time.Now()
	switch {
	case r.isModel():
		// Only requestGrant says when to ask again for these.
	case r.need > 0 && r.isOverLimit():
		// The replica keeps nothing that it has not used.
		lease.leased = min(lease.leased, lease.used)
		if !willRetry {
			lease.retryAt = now.Add(exhaustedRetry)
		}
	case r.isShort() && !r.isCumulative():
		lease.retryAt = now.Add(max(r.rateDelay, busyRetry))
	case r.isShort() && !willRetry:
		lease.retryAt = now.Add(exhaustedRetry)
	case r.isCumulative() && r.leased+r.leasedElsewhere < r.limit:
		lease.retryAt = time.Time{}
	}
}

// bookLeases books a charge against the leases. It reports whether the store must be told at once: because
// a model has used more than was leased, or because a reservation or a recalled slot is free again.
func (l *Ledger) bookLeases(c Charge, now time.Time) (mustReport bool) {
	var buffer [8]increment
	for _, inc := range c.appendIncrements(buffer[:0]) {
		lease := l.useLease(inc.Counter, inc.amount, now)
		if inc.isModel() && l.caps[inc.Counter] > 0 && l.inUse(inc.Counter) > lease.leased {
			mustReport = true
		}
	}
	if c.endsReservation() {
		changed := l.returnGrants(c)
		mustReport = mustReport || changed
	}
	for _, scope := range c.scopes() {
		slot := Counter{Service: scope, Kind: slots}
		permit := Counter{Service: scope, Kind: permits}
		switch c.Operation {
		case Admit:
			l.useLease(slot, c.slots(), now)
			if l.limitOf(permit) > 0 {
				l.useLease(permit, 1, now)
			}
		case Release, Refund:
			lease := l.useLease(slot, -c.slots(), now)
			if lease.isRecalled {
				lease.isRecalled = false
				lease.leased = min(lease.leased, lease.used)
				// The other gateway gets time to take the slot, or a busy one would keep its slots for ever.
				lease.retryAt = now.Add(3 * busyRetry)
				mustReport = true
			}
		}
	}
	return mustReport
}

func (l *Ledger) useLease(c Counter, amount int64, now time.Time) *quotaLease {
	lease := l.lease(c)
	lease.used += amount
	lease.lastUse = now
	return lease
}

// Report tells the store what a replica has used, and returns the quota that has been idle.
func (l *Ledger) Report() error { return l.returnQuota(idleTime, false) }

// ReturnQuota returns all the quota that a replica has not used, for another that has run short.
func (l *Ledger) ReturnQuota() error { return l.returnQuota(0, true) }

// returnQuota gives up the unused part of each lease that has been idle for minIdle, and updates the store
// if its numbers are stale. With isRecall, the next slot to become free is returned too.
func (l *Ledger) returnQuota(minIdle time.Duration, isRecall bool) error {
	l.mu.Lock()
	isStale := false
	for c, lease := range l.leases {
		if isRecall && c.Kind == slots && lease.used > 0 && l.limitOf(c) > 0 {
			lease.isRecalled = true
		}
		if c.isModel() {
			lease.leased = min(lease.leased, l.inUse(c))
		} else if time.Since(lease.lastUse) >= minIdle && lease.leased > lease.used {
			lease.leased = lease.used
			lease.retryAt = time.Time{}
		}
		isStale = isStale || lease.isStale()
	}
	l.mu.Unlock()
	if !isStale {
		return nil
	}
	return l.syncStore()
}
