package task

import (
	"net/http"
	"strings"

	"github.com/exeat/exeat/dns"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/grant"
	"github.com/exeat/exeat/internal/grant/grantinfo"
	"github.com/exeat/exeat/internal/grant/narrowest"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// This file connects the task to its queue of refusals.

// The proxy looks for this interface at run time, and would report no refusal without it.
var _ proxy.GrantOfferer = proxyTask{}

// Refusals lists the refusals that a grant would lift.
func (t *Task) Refusals() grantinfo.Queue { return t.grants.queue.List(t.grantState()) }

// WaitingRefusals counts the refusals that [Task.Refusals] lists.
func (t *Task) WaitingRefusals() int { return len(t.Refusals().Refusals) }

// Decline takes a refusal off the list for the rest of the task.
func (t *Task) Decline(id, by string) error {
	declined, err := t.grants.queue.Decline(id)
	if err != nil {
		return err
	}
	t.recorder.writeBestEffort(grantRecord("decline", declined.Choices[0].Rule, by))
	return nil
}

// grantState returns what decides which grants the task can take now.
func (t *Task) grantState() grant.TaskState {
	state := grant.TaskState{Policy: t.Policy(), Options: t.grants.current.Load().options}
	if len(state.Policy.Flows()) > 0 {
		state.Marks = t.ledger.Marks()
	}
	return state
}

// OfferGrant implements [proxy.GrantOfferer].
func (t proxyTask) OfferGrant(e proxy.Event) (hint string) {
	if !narrowest.LacksRule(e.Verdict.Reason) || e.Verdict.Unmet || t.config.isDisabled() {
		return ""
	}
	wanted := e.Request
	if e.Verdict.Reason == rules.RedirectDenied {
		wanted = e.Redirect
	}
	if wanted.Host.IsZero() || t.holdsStraySecret(wanted) {
		return ""
	}
	state := t.grantState()
	refused := grant.Refused{Record: t.recorder.masked(RecordOf(e)), Wanted: t.recorder.stripRequest(wanted)}
	if t.recorder.isQuiet(&refused.Record) {
		return ""
	}
	if grant.IsUnreadPush(refused.Wanted) && t.config.Branch != nil {
		refused.Branch = t.config.Branch()
		if t.HoldsSecret(refused.Branch) {
			return ""
		}
	}
	isAttended := t.Attended()
	// Only where a person waits may a refusal make the gateway run a package manager. Its answer is kept, so
	// the queue does not wait for it under its lock.
	if preset := grant.ToolPreset(e.Request); isAttended && preset != "" && state.Options.FindMirror != nil {
		if _, err := state.Options.FindMirror(preset); err == nil {
			refused.ToolPreset = preset
		}
	}
	outcome := t.queueRefusal(state, refused)
	switch {
	case !isAttended || outcome == grant.NotQueued:
		return ""
	case outcome == grant.Declined:
		return "the user has declined to allow this, so do without it"
	}
	return t.askUserHint(e)
}

func (t *Task) queueRefusal(state grant.TaskState, r grant.Refused) grant.Outcome {
	outcome := t.grants.queue.Add(state, r)
	if outcome == grant.Added && t.config.OnRefusal != nil {
		t.config.OnRefusal()
	}
	return outcome
}

// askUserHint tells an agent how it can get a refused request allowed.
func (t *Task) askUserHint(e proxy.Event) string {
	how := "run exeat allow in another terminal"
	if t.config.Hotkey != "" {
		how = "press " + t.config.Hotkey + " in this terminal"
	}
	hint := "the user can allow this without a restart: ask them to " + how
	isRead := e.Request.Method == http.MethodGet || e.Request.Method == http.MethodHead
	if e.Verdict.Reason == rules.RedirectDenied && !isRead {
		return hint // The origin has had the request, and a retry would repeat it.
	}
	return hint + ", and then retry"
}

// queueLookup adds a refused look-up of an address to the queue. No request follows it that could say more.
func (t dnsTask) queueLookup(l dns.Lookup, r audit.Record) {
	isForAddress := l.Type == "A" || l.Type == "AAAA"
	// At a terminal, each name that could be granted has been answered, and its request is queued.
	if r.Reason != rules.HostNotAllowed || !isForAddress || t.Attended() || t.config.isDisabled() {
		return
	}
	if strings.Contains(l.Name, ".") && !t.HoldsSecret(l.Name) {
		t.queueRefusal(t.grantState(), grant.Refused{Record: r})
	}
}
