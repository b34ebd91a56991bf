package budget

import (
	"fmt"
	"maps"
	"slices"

	"github.com/exeat/exeat/rules"
)

// A mark says that a service has responded to a task. Flow rules restrict what may be sent after that.
//
// A family of tasks has one set of marks, which the ledger at its top keeps. Each charge carries the flows
// that guard its request up to that ledger, so no task is judged by stale marks.

// Answered is the kind of the counter that stands for a mark in the store.
const Answered Kind = "answered"

// Marks lists the marks among the counters.
func (s Spent) Marks() (marks []string) {
	for c := range s {
		if c.Kind == Answered {
			marks = append(marks, c.Service)
		}
	}
	return marks
}

// An ApprovalScope is what a request was approved for: the marks that its approvers knew of, and their number.
type ApprovalScope struct {
	Marks     []string `json:"marks,omitempty"`
	Approvers int      `json:"approvers,omitempty"`
}

// applyFlows runs in the ledger at the top of a family. It books a charge's marks, or checks its flows against the
// family's marks.
func (l *Ledger) applyFlows(c Charge) Result {
	switch {
	case c.Operation == Mark:
		return Result{Refusal: l.saveMarks(c.Marks)}
	case c.Operation == Consult:
		return Result{Flows: c.Flows, Marks: l.marks}
	case len(c.Flows) == 0:
		return Result{}
	}
	v := rules.Verdict{Action: rules.Allow}.AfterMarks(c.Flows, l.marks)
	isApproved := v.Approvers <= c.ApprovedFor.Approvers && containsAll(c.ApprovedFor.Marks, v.Marks)
	if v.Denied() || !isApproved {
		return Result{Flows: c.Flows, Marks: l.marks, Refusal: &rules.Refusal{Reason: rules.FlowDenied}}
	}
	return Result{}
}

// containsAll reports whether each of the wanted marks is among marks.
func containsAll(marks, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(mark string) bool { return !slices.Contains(marks, mark) })
}

// saveMarks adds marks, and returns once they would outlast a crash.
func (l *Ledger) saveMarks(marks []string) *rules.Refusal {
	next := maps.Clone(l.saved)
	for _, mark := range marks {
		next[Counter{Service: mark, Kind: Answered}] = 1
	}
	if l.config.Save != nil && len(next) > len(l.saved) {
		if err := l.save(next); err != nil {
			return refusalForSave(err)
		}
	}
	for _, mark := range marks {
		l.addMark(mark)
	}
	return nil
}

// shareMarks applies marks in this replica, and returns once every gateway of the fleet applies them.
func (l *Ledger) shareMarks(marks []string) error {
	l.AddMarks(marks)
	if err := l.config.SharedStore.Mark(marks); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sharedMarks = append(l.sharedMarks, marks...)
	return nil
}

// AddMarks adds marks that are in the store already, such as those that another gateway has made.
func (l *Ledger) AddMarks(marks []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, mark := range marks {
		l.addMark(mark)
	}
}

// addMark adds one mark. It makes a new list, since results share the old one.
func (l *Ledger) addMark(mark string) {
	if i, has := slices.BinarySearch(l.marks, mark); !has {
		l.marks = slices.Insert(slices.Clone(l.marks), i, mark)
		l.spent[Counter{Service: mark, Kind: Answered}] = 1
	}
}

// Consult returns a verdict as the flows of the task, and of those above it, change it with the present marks.
func (l *Ledger) Consult(r rules.Request, v rules.Verdict) rules.Verdict {
	hasNoFlows := l.config.Parent == nil && len(l.policy.Load().Flows()) == 0
	if v.Denied() || hasNoFlows {
		return v
	}
	result := l.draw(l.newCharge(Consult, r, v, 0))
	if result.Refusal != nil {
		v.Action = rules.Deny
		v.Refusal = *result.Refusal
	}
	return v.AfterMarks(result.Flows, result.Marks)
}

// Marks lists the services that have responded to the task, or to another of its family.
func (l *Ledger) Marks() []string { return l.draw(Charge{Operation: Consult}).Marks }

// errorOf returns a result's refusal as an error, or nil. It words the refusal of a flow, which needs the
// name that the requesting task has for the service.
func errorOf(result Result, service *rules.Service, cleared ApprovalScope) error {
	if result.Refusal == nil {
		return nil
	}
	if result.Refusal.Reason != rules.FlowDenied {
		return result.Refusal
	}
	v := rules.Verdict{Action: rules.Allow, Service: service}.AfterMarks(result.Flows, result.Marks)
	if v.Denied() || len(v.Marks) == 0 {
		v.Reason = rules.FlowDenied
		return &v.Refusal
	}
	// The message names the first mark that the approvers did not know of, if there is one.
	i := slices.IndexFunc(v.Marks, func(mark string) bool { return !slices.Contains(cleared.Marks, mark) })
	mark := v.Marks[max(i, 0)]
	const format = "the task has had a response from service %s, and so needs approval to send more to service %s"
	refusal := &rules.Refusal{
		Reason:  rules.FlowDenied,
		Message: fmt.Sprintf(format, mark, service.Name()),
		Hint:    "send a new request, which will wait for that",
	}
	if service != nil && service.Protocol().IsRelayed() {
		refusal.Hint = "only HTTP requests can be approved"
	}
	return refusal
}

// Answered stores the mark of the request's service. It must be called before the sandbox gets any part
// of the response.
func (m *Meter) Answered() error {
	key := m.admitted.Service
	if len(m.admitted.Above) > 0 {
		key = scopeKey(m.admitted.Scope, m.admitted.Above)
	}
	if _, isMarked := m.ledger.marked.Load(key); isMarked {
		return nil
	}
	if _, err := m.charge(Mark, 0); err != nil {
		return err
	}
	m.ledger.marked.Store(key, true)
	return nil
}
