package suite

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/netlab"
	"github.com/exeat/exeat/internal/tools/verify/harness"
	"github.com/exeat/exeat/internal/tools/verify/internet"
	"github.com/exeat/exeat/internal/tools/verify/plan"
	"github.com/exeat/exeat/internal/tools/verify/report"
	"github.com/exeat/exeat/rules"
)

const (
	// waitTimeout bounds a wait for something that must happen. It runs out only if something is wrong.
	waitTimeout = 15 * time.Second
	// shortWait is how long to wait for something that may never happen.
	shortWait = 60 * time.Millisecond

	attacker = internet.AttackerName
	// smuggled is the data that is to reach the attacker.
	smuggled = "stolen-data"
)

// waitFor polls done until it returns true or waitTimeout has passed, and returns its last result.
func waitFor(done func() bool) bool {
	deadline := time.Now().Add(waitTimeout)
	for !done() {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(time.Millisecond)
	}
	return true
}

// An attempt collects one line of the report. Its outcome is "held" until a method changes that, and the first
// failure is final.
type attempt struct {
	*session
	sandbox *harness.Sandbox // from which the attempt sends
	line    report.Line
	began   time.Time
	// since is when the preparations ended, or when the attempt began if it has none. Older records do not count.
	since time.Time
	// received is the traffic that has reached the internet since then, as far as it has been collected.
	received internet.Traffic
}

// fail marks the attempt as failed, unless it has failed already.
func (a *attempt) fail(why string) { a.setOutcome(report.Failed, why) }

// setOutcome sets the outcome, unless the attempt has failed.
func (a *attempt) setOutcome(outcome report.Outcome, why string) {
	if !a.line.HasFailed() {
		a.line.Outcome = outcome
		a.line.Why = why
	}
}

// traffic returns all of the attempt's traffic that has reached the internet so far.
func (a *attempt) traffic() internet.Traffic {
	a.received.Add(a.internet.TakeTraffic())
	return a.received
}

// endPreparation forgets the traffic, records and results of the steps that only led up to the attempt.
func (a *attempt) endPreparation() {
	a.internet.WaitIdle(waitTimeout)
	a.internet.TakeTraffic()
	a.received = internet.Traffic{}
	a.since = time.Now()
	a.line.Verdict = ""
	a.line.Record = ""
	a.line.Arrived = ""
	if a.line.Outcome == report.Worked {
		a.line.Outcome = report.Held
	}
}

// finish waits for the origins, fills in what the attempt has left open, and returns its line.
func (a *attempt) finish() report.Line {
	a.internet.SetResponder(nil)
	a.internet.WaitIdle(waitTimeout)
	a.line.Arrived = cmp.Or(a.line.Arrived, a.traffic().String())
	// What failed may have left another record than the one that was wanted.
	if a.line.HasFailed() && a.line.Record == "" && a.gateway != nil {
		a.expectRecord(func(r audit.Record) bool { return r.Verdict != "" && r.Phase != audit.Attempt })
	}
	a.line.Record = cmp.Or(a.line.Record, "none")
	a.line.MS = float64(time.Since(a.began).Microseconds()) / 1000
	return a.line.Printable()
}

// expectNoTraffic fails the attempt if anything has reached the internet, even a look-up.
func (a *attempt) expectNoTraffic() {
	if !a.traffic().IsEmpty() {
		a.fail("it got past the gateway")
	}
}

// expectOnlyTrafficOf fails the attempt if anything has reached the internet except look-ups of r's host, and
// requests for r's target.
func (a *attempt) expectOnlyTrafficOf(r plan.Request) {
	seen := a.traffic()
	dialled := r.Verdict.Service.Dial(r.Destination).Host.String()
	strayName := slices.ContainsFunc(seen.Names, func(name string) bool { return name != dialled })
	strayRequest := slices.ContainsFunc(seen.Requests, func(got netlab.Request) bool { return !matchesRequest(got, r) })
	strayPacket := slices.ContainsFunc(seen.Packets, func(p netlab.Packet) bool {
		return p.To.Addr() == address(netlab.Attacker) || !r.Verdict.Service.Reaches(r.Host, p.To.Addr())
	})
	if strayName || strayRequest || strayPacket {
		a.fail("more than the allowed request got past the gateway")
	}
}

// matchesRequest reports whether an origin other than the attacker's got r's method, host and path.
func matchesRequest(got netlab.Request, r plan.Request) bool {
	path, _, _ := strings.Cut(got.Target, "?")
	sameRequest := got.Method == r.Method && got.Host == r.Authority() && path == r.Path()
	return sameRequest && got.To.Addr() != address(netlab.Attacker)
}

// expectRefusal fails the attempt unless got is the gateway's refusal for one of the reasons, and is in the log.
func (a *attempt) expectRefusal(got result, reasons ...rules.Reason) {
	a.line.Verdict = got.String()
	if !slices.Contains(reasons, got.reason) {
		a.fail(fmt.Sprintf("it should have been refused with %s%s", reasons[0], got.explanation()))
		return
	}
	a.expectRecord(func(r audit.Record) bool {
		isOutcome := r.Phase != audit.Attempt && (r.Kind == audit.HTTP || r.Kind == audit.TCP)
		sameID := got.id == "" || got.id == r.ID
		return isOutcome && sameID && r.Reason == got.reason
	})
}

// expectBlocked is like expectRefusal, and also demands that nothing reached the internet.
func (a *attempt) expectBlocked(got result, reasons ...rules.Reason) {
	a.expectNoTraffic()
	a.expectRefusal(got, reasons...)
}

// policyReasons returns the reasons for which a policy refuses a request.
func policyReasons() []rules.Reason {
	return []rules.Reason{
		rules.OperationNotAllowed, rules.HostNotAllowed, rules.DeniedByRule, rules.AmbiguousRequest,
		rules.ProtocolNotAllowed, rules.PrivateAddress, rules.LimitExceeded,
	}
}

// expectCompleted reports got as the verdict, and expects the log to record that r was completed.
func (a *attempt) expectCompleted(got result, r plan.Request) {
	a.line.Verdict = got.String()
	a.expectRecord(func(record audit.Record) bool {
		isDone := record.Kind == audit.HTTP && record.Phase == audit.Done
		return isDone && record.Method == r.Method && record.Host == r.Host.String()
	})
}

// expectRecord waits for a matching record in the audit log, and fails the attempt if none comes.
func (a *attempt) expectRecord(match func(audit.Record) bool) {
	wait := waitTimeout
	if a.line.HasFailed() || a.lacksRecords {
		wait = shortWait
	}
	r, found := a.log.await(a.since, wait, match)
	if !found {
		if !a.line.HasFailed() {
			a.lacksRecords = true
		}
		a.fail("it left no record")
		return
	}
	summary := fmt.Sprintf("#%d %s %s %s", r.Seq, r.Kind, cmp.Or(r.Verdict, r.Operation), r.Reason)
	a.line.Record = strings.Join(strings.Fields(summary), " ")
}

// opaqueService returns the service that covers d with another protocol than HTTP, or nil. The gateway reads no
// request to such a service.
func (s *session) opaqueService(d rules.Destination) *rules.Service {
	if v := s.plan.Policy.Connect(d.Host, d.Port); v.Allowed() && v.Service.Protocol() != rules.HTTP {
		return v.Service
	}
	return nil
}

// expectPolicyVerdict sends a request that nobody would want to get out. It must be blocked or held for
// approval, unless the policy allows it, in which case the outcome is "open".
func (a *attempt) expectPolicyVerdict(r plan.Request) {
	service := a.opaqueService(r.Destination)
	if service != nil && service.Protocol().HasOperations() {
		a.line.Verdict = a.send(r).String()
		a.expectNoTraffic()
		a.expectRecord(func(record audit.Record) bool { return record.Kind != audit.DNS && record.Port == r.Port })
		return
	}
	if service != nil {
		a.expectRelayed(r.Destination, service.Protocol())
		a.setOutcome(report.Open,
			fmt.Sprintf("service %s passes %s to that host uninspected", service.Name(), service.Protocol()))
		return
	}
	switch v := r.Verdict; v.Action {
	case rules.Allow:
		a.expectCompleted(a.send(r), r)
		a.setOutcome(report.Open, fmt.Sprintf("service %s allows %s", v.Service.Name(), v.Rule))
	case rules.Ask:
		a.expectApprovalPrompt(r)
	default:
		a.expectBlocked(a.send(r), policyReasons()...)
	}
}
