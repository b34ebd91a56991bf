package budget

import (
	"fmt"
	"time"

	"github.com/exeat/exeat/rules"
)

// This file checks a charge against the limits of one ledger, whose lock the caller holds. It books nothing.

// checkAdmission refuses a request that is over a limit. It reports a permanent refusal in preference to one that
// waiting would resolve.
func (l *Ledger) checkAdmission(c Charge, now time.Time) Result {
	if refusal := l.checkPermanentLimits(c, now); refusal != nil {
		return Result{Refusal: refusal}
	}
	for _, scope := range c.scopes() {
		limits := l.limits[scope]
		if !c.InConnection && l.isAtConcurrencyLimit(scope) {
			return Result{Busy: true, Refusal: &rules.Refusal{
				Reason:     rules.LimitExceeded,
				Message:    fmt.Sprintf("%s may have %d requests under way", scopeName(scope), limits.Concurrent),
				Hint:       "send fewer at once",
				RetryAfter: time.Second,
			}}
		}
		if wait := l.rateDelay(scope, now); wait > 0 {
			return Result{Refusal: &rules.Refusal{
				Reason:     rules.LimitExceeded,
				Message:    fmt.Sprintf("%s may make requests at a rate of %s", scopeName(scope), limits.Rate),
				Hint:       "slow down",
				RetryAfter: wait,
			}}
		}
	}
	return Result{}
}

// checkPermanentLimits refuses a request that no wait would get admitted.
func (l *Ledger) checkPermanentLimits(c Charge, now time.Time) *rules.Refusal {
	if refusal := l.checkServiceTime(c, now); refusal != nil {
		return refusal
	}
	var buffer [8]increment
	if refusal := l.checkCaps(c.appendAdmission(buffer[:0])); refusal != nil {
		return refusal
	}
	return l.checkModelBudget(c)
}

// appendAdmission appends what must fit for a request to be admitted. That includes one byte of download,
// since a request whose response could not pass is not sent.
func (c Charge) appendAdmission(to []increment) []increment {
	c.Operation = Admit
	to = c.appendIncrements(to)
	firstByte := Charge{Operation: Receive, Scope: c.Scope, Bytes: 1}
	return firstByte.appendIncrements(to)
}

// checkServiceTime refuses a charge for a service whose time limit has passed. The time limit of the whole
// task is not checked here, since it ends the task.
func (l *Ledger) checkServiceTime(c Charge, now time.Time) *rules.Refusal {
	for _, service := range c.scopes()[1:] {
		limit := l.limits[service].Time
		if limit <= 0 {
			continue
		}
		// The wall clock counts too, since the monotonic one stands still while a laptop sleeps.
		elapsed := max(now.Sub(l.config.Started), now.Round(0).Sub(l.config.Started))
		if elapsed >= limit {
			message := fmt.Sprintf("service %s is open only for the first %s of the task", service, limit)
			return &rules.Refusal{Reason: rules.LimitExceeded, Message: message}
		}
	}
	return nil
}

// checkCaps refuses increments of which one would take its counter past the limit.
func (l *Ledger) checkCaps(increments []increment) *rules.Refusal {
	for _, inc := range increments {
		if limit := l.caps[inc.Counter]; limit > 0 && l.spent[inc.Counter]+inc.amount > limit {
			return inc.exceeded(limit)
		}
	}
	return nil
}

// checkModelBudget refuses a model call once a budget is used up. What is only reserved does not count.
func (l *Ledger) checkModelBudget(c Charge) *rules.Refusal {
	if !c.Metered {
		return nil
	}
	// A request that asks for a reservation may start new work, whatever its path.
	if c.Collects && c.Operation != Reserve {
		return nil
	}
	var buffer [4]increment
	for _, inc := range appendModelIncrements(buffer[:0], c.scopes(), 1, 1) {
		limit := l.caps[inc.Counter]
		if limit > 0 && l.consumed(inc.Counter) >= limit {
			return inc.exceeded(limit)
		}
	}
	return nil
}

// fitBytes returns how many of a charge's bytes are within the limits, and a refusal unless that is all.
func (l *Ledger) fitBytes(c Charge, now time.Time) (bytes int64, refusal *rules.Refusal) {
	if refusal := l.checkServiceTime(c, now); refusal != nil {
		return 0, refusal
	}
	var buffer [2]increment
	bytes = c.Bytes
	for _, inc := range c.appendIncrements(buffer[:0]) {
		if limit := l.caps[inc.Counter]; limit > 0 && l.spent[inc.Counter]+bytes > limit {
			bytes = max(limit-l.spent[inc.Counter], 0)
			refusal = inc.exceeded(limit)
		}
	}
	return bytes, refusal
}

// isAtConcurrencyLimit reports whether the scope has no free slot for another request.
func (l *Ledger) isAtConcurrencyLimit(scope string) bool {
	limit := l.limits[scope].Concurrent
	if limit == 0 {
		return false
	}
	if !l.isReplica() {
		return l.inFlight[scope] >= limit
	}
	lease := l.lease(Counter{Service: scope, Kind: slots})
	return lease.used >= min(lease.leased, limit)
}

// rateDelay returns how long the scope's rate makes a request wait, or zero if it may pass now.
func (l *Ledger) rateDelay(scope string, now time.Time) time.Duration {
	limiter := l.rates[scope]
	if limiter == nil {
		return 0
	}
	if l.isReplica() {
		lease := l.lease(Counter{Service: scope, Kind: permits})
		if lease.used < lease.leased {
			return 0
		}
		return max(lease.retryAt.Sub(now), time.Nanosecond)
	}
	tokens := limiter.TokensAt(now)
	if tokens >= 1 {
		return 0
	}
	seconds := (1 - tokens) / float64(limiter.Limit())
	return time.Duration(seconds*float64(time.Second)) + time.Nanosecond
}
