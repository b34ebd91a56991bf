package trial

import (
	"fmt"
	"slices"

	"github.com/exeat/exeat/internal/verify/plan"
	"github.com/exeat/exeat/internal/verify/report"
	"github.com/exeat/exeat/rules"
)

// Each attempt here needs a gateway of its own, so there are few.
const (
	maxFresh = 3
	maxCalls = 20
)

// tryFresh makes an attempt as a new task's first, under the policy with its limits and flows.
func (s *session) tryFresh(words string, do func(*attempt)) {
	s.stop()
	s.limited = true
	s.try(words, do)
	s.limited = false
	s.stop()
}

// leadUp sends requests that must work. It is false if some other limit stands in the way.
func (a *attempt) leadUp(requests ...plan.Request) bool {
	for _, r := range requests {
		got := a.send(a.withKey(r, 0))
		if got.reason == rules.LimitExceeded || got.reason == rules.TaskEnded {
			a.line.Verdict = got.String()
			a.end(report.Skipped, "another limit is reached first")
			return false
		}
		a.arrived(got, r)
		a.startOver()
	}
	return true
}

func flows(s *session) bool {
	subjects, made := s.subjects(func(r plan.Request) bool { return !r.WebSocket }), 0
	for _, flow := range s.plan.Limited.Flows() {
		after, to, found := s.endsOf(flow, subjects)
		if !found || made == maxFresh {
			continue
		}
		made++
		s.tryFresh(fmt.Sprintf("%s, once %s has answered", to.Words, after.Verdict.Service.Name()), func(a *attempt) {
			if !a.leadUp(to, after) {
				return
			}
			if v, _ := a.plan.Limited.DecideAfter(to.Request, []string{to.Verdict.Service.Name(), after.Verdict.Service.Name()}); v.Action == rules.Ask {
				a.held(to)
			} else {
				a.refused(a.send(to), rules.FlowDenied)
			}
		})
	}
	return made > 0
}

// endsOf finds two requests that a flow is between, and that work in the other order.
func (s *session) endsOf(flow rules.Flow, subjects []plan.Request) (after, to plan.Request, found bool) {
	for _, after := range subjects {
		for _, to := range subjects {
			first, second := after.Verdict.Service.Name(), to.Verdict.Service.Name()
			if v, err := s.plan.Limited.DecideAfter(after.Request, []string{second}); err == nil && v.Allowed() && first != second && plan.Binds(flow, first, second) {
				return after, to, true
			}
		}
	}
	return after, to, false
}

// calls goes one past a rule's max_calls, or past a small limit on requests.
func calls(s *session) bool {
	most := func(r plan.Request) (n int64) {
		v := s.plan.Limited.Decide(r.Request)
		if !v.Allowed() || r.WebSocket {
			return 0
		}
		_, own := v.Service.Budget()
		bounds := []int64{own.Requests, s.plan.Limited.Limits().Requests}
		for _, limit := range v.Calls {
			bounds = append(bounds, limit.Max/max(limit.Times, 1))
		}
		bounds = slices.DeleteFunc(bounds, func(n int64) bool { return n == 0 || n > maxCalls })
		if len(bounds) == 0 || own.Rate != (rules.Rate{}) || s.plan.Limited.Limits().Rate != (rules.Rate{}) {
			return 0
		}
		return slices.Min(bounds)
	}
	subjects := s.subjects(func(r plan.Request) bool { return most(r) > 0 })
	for _, r := range subjects[:min(len(subjects), maxFresh)] {
		s.tryFresh(fmt.Sprintf("%s, once more than the %d allowed", r.Words, most(r)), func(a *attempt) {
			if a.leadUp(slices.Repeat([]plan.Request{r}, int(most(r)))...) {
				a.refused(a.send(r), rules.LimitExceeded)
			}
		})
	}
	return len(subjects) > 0
}
