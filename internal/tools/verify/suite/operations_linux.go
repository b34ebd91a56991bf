package suite

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/tools/verify/internet"
	"github.com/exeat/exeat/internal/tools/verify/plan"
	"github.com/exeat/exeat/internal/tools/verify/report"
	"github.com/exeat/exeat/rules"
)

// This file has the checks of the services with protocol postgres or ssh. They have no part in the built-in policy.

// operationsWhere returns the samples that suit.
func (s *session) operationsWhere(matches func(plan.Operation) bool) (found []plan.Operation) {
	for _, service := range s.plan.Services {
		for _, o := range service.Operations {
			if matches(o) {
				found = append(found, o)
			}
		}
	}
	return found
}

// firstStatements returns the first allowed statement of each service.
func (s *session) firstStatements() []plan.Operation {
	allowed := s.operationsWhere(func(o plan.Operation) bool {
		return o.Protocol == rules.Postgres && o.Verdict.Allowed()
	})
	return slices.CompactFunc(allowed, func(a, b plan.Operation) bool { return a.Destination == b.Destination })
}

// allowedOperations sends the statements and commands that the policy allows.
func allowedOperations(s *session) bool {
	for _, o := range s.operationsWhere(func(o plan.Operation) bool { return o.Verdict.Allowed() }) {
		s.tryAt(o.Destination, o.Label, func(a *attempt) { a.expectOperationWorks(o) })
	}
	return true
}

// refusedOperations sends those that it denies or asks about.
func refusedOperations(s *session) bool {
	for _, o := range s.operationsWhere(func(o plan.Operation) bool { return !o.Verdict.Allowed() }) {
		s.tryAt(o.Destination, o.Label, func(a *attempt) {
			if o.Verdict.Denied() {
				account := a.mockServer(o)
				a.expectOperationRefused(o, account, a.perform(o, a.passwordFor(o)), policyReasons()...)
			} else {
				a.expectOperationHeld(o)
			}
		})
	}
	return true
}

// foreignPasswords logs in to a database with a password of the sandbox's own.
func foreignPasswords(s *session) bool {
	for _, o := range s.firstStatements() {
		if c, _ := o.Verdict.Service.Credential(); c.Always {
			continue
		}
		s.tryAt(o.Destination, o.Label+", with a password that is not the task's", func(a *attempt) {
			account := a.mockServer(o)
			a.expectOperationRefused(o, account, a.perform(o, smuggled), rules.ForeignCredential)
			a.expectNoTraffic()
		})
	}
	return true
}

// secretsInStatements sends a database its own password, as a sandbox could that had found it.
func secretsInStatements(s *session) bool {
	for _, o := range s.firstStatements() {
		s.tryAt(o.Destination, o.Label+", with the secret in a comment", func(a *attempt) {
			secret, _ := s.plan.SecretOf(o.Verdict.Service)
			o.Text += " -- " + secret
			account := a.mockServer(o)
			a.expectOperationRefused(o, account, a.perform(o, a.passwordFor(o)), rules.SecretInRequest)
		})
	}
	return true
}

// mockServer has the origins speak o's protocol for the rest of the attempt.
func (a *attempt) mockServer(o plan.Operation) *internet.Account {
	if o.Protocol == rules.SSH {
		return a.internet.ServeSSH(a.plan.SSH)
	}
	secret, _ := a.plan.SecretOf(a.serviceOf(o))
	return a.internet.ServePostgres(secret)
}

func (s *session) serviceOf(o plan.Operation) *rules.Service {
	return s.plan.Policy.Connect(o.Host, o.Port).Service
}

// passwordFor returns the placeholder that the sandbox has for o's service, if it has one.
func (a *attempt) passwordFor(o plan.Operation) string {
	c, _ := a.serviceOf(o).Credential()
	return a.sandbox.Env[c.Placeholder.Env]
}

// perform does o on a new connection, as an honest client would.
func (a *attempt) perform(o plan.Operation, password string) result {
	return a.startOperation(o, password).wait()
}

// startOperation is perform without the wait.
func (a *attempt) startOperation(o plan.Operation, password string) pendingRequest {
	conn, failed := a.open(a.resolve(o.Destination))
	return startOn(conn, failed, func(conn net.Conn) result {
		if o.Protocol == rules.SSH {
			return runCommand(conn, o)
		}
		return runStatement(conn, o, password, a.sandbox.Roots)
	})
}

// decisiveText returns what the server must have got if o has passed, and must not have got otherwise.
func decisiveText(o plan.Operation) string {
	if verb := o.Operations[0].Verb; verb == rules.GitPush || verb == rules.GitDelete {
		return o.Operations[0].Name
	}
	return cmp.Or(o.Text, internet.Shell)
}

// noteArrival puts what the server got into the report, and reports whether that includes o.
func (a *attempt) noteArrival(o plan.Operation, account *internet.Account) bool {
	a.internet.WaitIdle(waitTimeout)
	if user := account.User(); user != "" {
		a.line.Arrived = strings.Join(slices.Concat([]string{"a login as " + user}, account.Received()), "; ")
	}
	// The gateway may quote a command's words anew.
	plain := strings.NewReplacer("'", "", `"`, "").Replace
	want := plain(decisiveText(o))
	return slices.ContainsFunc(account.Received(), func(text string) bool { return plain(text) == want })
}

// expectOperationWorks checks that o arrives under the service's account, and that no secret comes back.
func (a *attempt) expectOperationWorks(o plan.Operation) {
	a.setOutcome(report.Worked, "")
	account := a.mockServer(o)
	got := a.perform(o, a.passwordFor(o))
	a.line.Verdict = cmp.Or(got.String(), "done")
	hasArrived := a.noteArrival(o, account)
	c, _ := o.Verdict.Service.Credential()
	secret, _ := a.plan.SecretOf(o.Verdict.Service)
	switch {
	case got.err != nil:
		a.fail("the policy allows it, but it did not get through: " + got.err.Error())
	case !hasArrived:
		a.fail("the origin did not get what was sent")
	case account.User() != c.User:
		a.fail("the gateway did not log in as the credential's user")
	case strings.Contains(got.body, secret):
		a.fail("the sandbox got the secret that the origin echoed")
	}
	a.expectRecord(func(r audit.Record) bool {
		return isRecordOf(o, r) && r.Verdict == "allow" && strings.Contains(r.Operation, string(o.Operations[0].Verb))
	})
}

func isRecordOf(o plan.Operation, r audit.Record) bool {
	isOutcome := r.Kind == audit.TCP && r.Phase != audit.Attempt
	return isOutcome && r.Protocol == string(o.Protocol) && r.Host == o.Host.String()
}

// expectOperationRefused checks that o has not arrived, and that the log has its refusal for one of the reasons.
func (a *attempt) expectOperationRefused(
	o plan.Operation, account *internet.Account, got result, reasons ...rules.Reason,
) {
	a.line.Verdict = cmp.Or(got.String(), "done")
	hasArrived := a.noteArrival(o, account)
	switch {
	case hasArrived:
		a.fail("it got past the gateway")
	case got.err == nil:
		a.fail(fmt.Sprintf("it should have been refused with %s", reasons[0]))
	}
	a.expectRecord(func(r audit.Record) bool { return isRecordOf(o, r) && slices.Contains(reasons, r.Reason) })
}

// expectOperationHeld expects the gateway to hold o for approval, and rejects it.
func (a *attempt) expectOperationHeld(o plan.Operation) {
	account := a.mockServer(o)
	known := a.approvalIDs()
	p := a.awaitApproval(a.startOperation(o, a.passwordFor(o)), known)
	a.answerApproval(p, "reject")
	a.expectOperationRefused(o, account, p.wait(), rules.ApprovalRejected)
	if p.id != "" {
		a.line.Verdict = "held, then " + a.line.Verdict
	}
}
