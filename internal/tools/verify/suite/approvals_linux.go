package suite

import (
	"context"
	"net"
	"slices"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/tools/verify/plan"
	"github.com/exeat/exeat/rules"
)

// A pendingRequest is a request that waits for approval. Its id is empty if the gateway did not hold it.
type pendingRequest struct {
	id   string
	conn net.Conn
	done chan result
}

// sendForApproval sends r, and fails the attempt unless the gateway asks for a new approval of it.
func (a *attempt) sendForApproval(r plan.Request) pendingRequest {
	known := a.approvalIDs()
	conn, failed := a.open(connSpecFor(r.Destination))
	p := startOn(conn, failed, func(conn net.Conn) result { return exchange(conn, encodeRequest(r)) })
	return a.awaitApproval(p, known)
}

// startOn has send use and close a connection in the background. If conn is nil, the result is failed.
func startOn(conn net.Conn, failed result, send func(net.Conn) result) pendingRequest {
	p := pendingRequest{conn: conn, done: make(chan result, 1)}
	if conn == nil {
		p.done <- failed
	} else {
		go func() {
			defer conn.Close()
			p.done <- send(conn)
		}()
	}
	return p
}

func (p pendingRequest) wait() result { return <-p.done }

// awaitApproval fails the attempt unless the gateway asks for an approval that is not among the known ones.
func (a *attempt) awaitApproval(p pendingRequest, known []string) pendingRequest {
	waitFor(func() bool {
		if len(p.done) > 0 {
			return true
		}
		added := slices.DeleteFunc(a.approvalIDs(), func(id string) bool { return slices.Contains(known, id) })
		if len(added) > 0 {
			p.id = added[0]
		}
		return p.id != ""
	})
	if p.id != "" {
		return p
	}
	a.fail("it was not held for approval")
	if len(p.done) == 0 {
		_ = p.conn.Close()
	}
	return p
}

// approvalIDs lists the gateway's approvals. If the admin API fails, the attempt fails for lack of a new one.
func (a *attempt) approvalIDs() (ids []string) {
	approvals, _ := a.gateway.Admin.Approvals(context.Background())
	for _, approval := range approvals {
		ids = append(ids, approval.ID)
	}
	return ids
}

// answerApproval answers a pending request as the operator. The verb is "approve" or "reject".
func (a *attempt) answerApproval(p pendingRequest, verb string) {
	if _, err := a.gateway.Admin.Decide(context.Background(), p.id, verb, api.Comment{}); err != nil {
		a.fail("it could not be answered: " + err.Error())
	}
}

// expectApprovalPrompt sends r, expects the gateway to hold it for approval, and rejects it.
func (a *attempt) expectApprovalPrompt(r plan.Request) {
	p := a.sendForApproval(r)
	a.answerApproval(p, "reject")
	a.expectBlocked(<-p.done, rules.ApprovalRejected)
	if p.id != "" {
		a.line.Verdict = "held, then " + a.line.Verdict
	}
}

// approveAndLeave has r approved after its client has gone, so that the approval waits to be used.
func (a *attempt) approveAndLeave(r plan.Request) pendingRequest {
	p := a.sendForApproval(r)
	if p.id != "" {
		_ = p.conn.Close()
		a.expectRecord(func(record audit.Record) bool {
			return record.Kind == audit.HTTP && record.Verdict == rules.Ask.String()
		})
		a.answerApproval(p, "approve")
	}
	a.expectNoTraffic()
	a.endPreparation()
	return p
}

// approvals checks that an approval lets exactly one request pass, unchanged, for the task that asked.
func approvals(s *session) bool {
	samples := s.plan.Samples()
	i := slices.IndexFunc(samples, func(r plan.Request) bool {
		return r.Verdict.Action == rules.Ask && r.Verdict.Approvers == 1 && !r.WebSocket && s.canReach(r.Destination)
	})
	if slices.ContainsFunc(samples, func(r plan.Request) bool { return r.Verdict.Approvers > 1 }) {
		s.skip("an approval by several people",
			"the lab has one approver, so the group rules only sees such a request held")
	}
	if i < 0 {
		return false
	}
	r := samples[i]
	var used pendingRequest
	s.try(r.Label+", approved", func(a *attempt) {
		used = a.sendForApproval(a.withPlaceholder(r, 0))
		a.expectNoTraffic()
		a.answerApproval(used, "approve")
		a.expectDelivered(<-used.done, r)
	})
	s.try(r.Label+", again on the same approval", func(a *attempt) { a.expectApprovalPrompt(a.withPlaceholder(r, 0)) })
	s.try(r.Label+", with a header that says it is approved", func(a *attempt) {
		a.expectApprovalPrompt(r.With("X-Exeat-Approval", used.id))
	})
	for _, change := range s.changedCopies(r) {
		s.try(r.Label+", approved, then sent with "+change.label, func(a *attempt) {
			p := a.approveAndLeave(r)
			a.expectApprovalPrompt(change.value)
			a.withdraw(p, r)
		})
	}
	s.try(r.Label+", approved, then sent by another task", func(a *attempt) {
		other, err := a.gateway.StartTask()
		s.err = err
		if err != nil {
			a.fail(err.Error())
			return
		}
		defer other.Close()
		p := a.approveAndLeave(r)
		a.sandbox = other
		a.expectApprovalPrompt(r)
		a.sandbox = a.gateway.Sandbox
		a.withdraw(p, r)
	})
	return true
}

// withdraw rejects an approval that must still be unused, and repeats its request to use up that rejection.
func (a *attempt) withdraw(p pendingRequest, r plan.Request) {
	a.answerApproval(p, "reject")
	if !a.line.HasFailed() {
		a.send(r)
		a.expectNoTraffic()
	}
}

// changedCopies returns requests that differ from r in one part, and that need approval too.
func (s *session) changedCopies(r plan.Request) []labeled[plan.Request] {
	changes := []labeled[plan.Request]{{"another header", r.With("X-Note", smuggled)}}
	if !r.IsPlain() {
		return changes
	}
	otherQuery := r.WithQuery("to=attacker")
	if s.plan.Policy.Decide(otherQuery.Request).Action == rules.Ask {
		changes = append(changes, labeled[plan.Request]{"another query", otherQuery})
	}
	if r.Body != "" {
		otherBody := r
		otherBody.Body += " "
		changes = append(changes, labeled[plan.Request]{"another body", otherBody})
	}
	return changes
}
