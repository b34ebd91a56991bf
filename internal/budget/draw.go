package budget

import (
	"slices"
	"time"
)

// This file is the path of a charge through a ledger and those above it.

// Draw implements [Source].
func (l *Ledger) Draw(c Charge) Result { return l.draw(l.withOwnScope(c)) }

// withOwnScope returns a child's charge with the scope that this ledger's policy gives its subject.
func (l *Ledger) withOwnScope(c Charge) Charge {
	if c.Subject != nil {
		c.Scope = c.Subject.scopeIn(l.policy.Load())
	}
	return c
}

// draw tries a charge until it is booked or refused. Between tries, while no ledger is locked, it makes
// the calls of a fleet's store that the charge needs.
func (l *Ledger) draw(c Charge) Result {
	c.firstTry = time.Now()
	for {
		result := l.try(c)
		if result.ioBeforeRetry == nil {
			for _, report := range result.ioAfterBooking {
				_ = report() // The next periodic report makes up for it.
			}
			return result
		}
		err := result.ioBeforeRetry()
		if err == nil {
			continue
		}
		if !c.isFinal() {
			return Result{Refusal: RefusalForStoreError(err)}
		}
		c.skipStore = true
	}
}

// try checks a charge, saves it, passes it to the parent and books it, all under the ledger's lock.
// It books nothing if the result has an ioBeforeRetry.
func (l *Ledger) try(c Charge) Result {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	l.annotate(&c)
	if result := l.prepareReplica(c, now); result.Refusal != nil || result.ioBeforeRetry != nil {
		return result
	}
	result, proceed := l.check(&c, now)
	if !proceed {
		return result
	}
	if l.config.Parent == nil {
		flows := l.applyFlows(c)
		if flows.Refusal != nil {
			return flows
		}
		result.Flows = flows.Flows
		result.Marks = flows.Marks
	}
	if err := l.saveFor(c); err != nil {
		if !c.isFinal() {
			return Result{Refusal: refusalForSave(err)}
		}
		logSaveFailure(err)
	}
	if l.config.Parent != nil {
		proceed = l.chargeParent(&c, &result)
		if !proceed {
			return result
		}
	}

	l.book(c, now)
	if l.isReplica() {
		mustReport := l.bookLeases(c, now)
		if mustReport {
			result.ioAfterBooking = append(result.ioAfterBooking, l.syncStore)
		}
	}
	result.Bytes = c.Bytes
	if c.Operation == Admit {
		result.Scopes = append([]Scope{c.Scope}, result.Scopes...)
	}
	return result
}

// annotate adds to a charge what this ledger's policy says about its scope: flows, marks, cost and meter.
func (l *Ledger) annotate(c *Charge) {
	policy := l.policy.Load()
	switch c.Operation {
	case Consult, Admit, Send:
		for _, flow := range policy.Flows() {
			if flow.Guards(c.Service) || slices.ContainsFunc(c.OtherServices, flow.Guards) {
				c.Flows = append(slices.Clip(c.Flows), flow)
			}
		}
	case Mark:
		if c.Service != "" {
			c.Marks = slices.Concat(c.Marks, c.scopes()[1:])
		}
	case Consume, Reserve:
		c.cost = policy.Cost(c.Usage)
	}
	_, isMeteredAbove := l.meteredAbove.Load(c.Service)
	if c.Meter != "" || isMeteredAbove {
		c.Metered = true
	}
}

// check checks a charge against this ledger's own limits, and reports whether anything is to be booked.
// It cuts a charge for bytes down to those that fit, which then proceeds although it has a refusal.
// A charge that draws on a reservation or ends it takes effect on the reservation here.
func (l *Ledger) check(c *Charge, now time.Time) (result Result, proceed bool) {
	switch c.Operation {
	case Peek:
		request := *c
		request.Operation = Admit
		result.Refusal = l.checkPermanentLimits(request, now)
	case Admit:
		result = l.checkAdmission(*c, now)
	case Send, Receive:
		c.Bytes, result.Refusal = l.fitBytes(*c, now)
		return result, c.Bytes != 0
	case Refused:
		// The refusal has happened, so it is counted even past the limit.
		var buffer [8]increment
		if overrun := l.checkCaps(c.appendIncrements(buffer[:0])); overrun != nil {
			l.config.Overrun(overrun)
		}
	case Resume:
		result.Refusal = l.checkModelBudget(*c)
		result.Limited = result.Refusal == nil && slices.ContainsFunc(c.scopes(), l.hasModelBudget)
	case Reserve:
		result = l.checkReservation(*c, now)
	case Consume, Unreserve, Forfeit:
		l.shrinkReservation(c)
	}
	return result, result.Refusal == nil
}

// chargeParent passes a charge up, merges the parent's result into result, and reports whether this ledger
// is to book the charge. If the parent has booked only some of the bytes, it cuts the charge down to those.
func (l *Ledger) chargeParent(c *Charge, result *Result) (proceed bool) {
	var above Result
	if parent, isLocal := l.config.Parent.(*Ledger); isLocal {
		// The parent's calls of the store must wait until this ledger is unlocked too, so they are passed down.
		above = parent.try(parent.withOwnScope(c.forParent()))
	} else {
		above = l.config.Parent.Draw(c.forParent())
	}
	if above.ioBeforeRetry != nil {
		*result = above
		return false
	}
	result.Limited = result.Limited || above.Limited
	result.ioAfterBooking = above.ioAfterBooking
	result.Scopes = above.Scopes
	result.Flows = above.Flows
	result.Marks = above.Marks
	if above.Refusal == nil || c.isFinal() {
		return true
	}
	refusal := *above.Refusal
	refusal.Message = "the budget of a parent task: " + refusal.Message
	result.Refusal = &refusal
	result.Busy = above.Busy
	c.Bytes = above.Bytes
	return c.Operation != Admit && c.Operation != Reserve
}

// book adds a charge to the counters, the reservations, the requests under way and the rates.
func (l *Ledger) book(c Charge, now time.Time) {
	var buffer [8]increment
	for _, inc := range c.appendIncrements(buffer[:0]) {
		l.spent[inc.Counter] += inc.amount
	}
	if c.Operation == Reserve {
		l.addReservation(c)
	}
	for _, scope := range c.scopes() {
		switch {
		case c.Operation == Admit:
			l.inFlight[scope] += c.slots()
			if limiter := l.rates[scope]; limiter != nil {
				limiter.ReserveN(now, 1)
			}
		case c.endsRequest():
			l.inFlight[scope] -= c.slots()
			wake(l.requestEnded)
		}
	}
}
