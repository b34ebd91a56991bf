package proxy

import (
	"net/http"

	"github.com/exeat/exeat/proxy/internal/failure"
	"github.com/exeat/exeat/rules"
)

// A GrantOfferer is a [Task] to which people can add rules while it runs.
type GrantOfferer interface {
	// OfferGrant is told of each request that gets a 403, before the response is made. It returns a hint
	// for the refusal, which may be empty. It does not wait for anybody.
	OfferGrant(Event) (hint string)
}

// offerGrant tells the task of a refusal, and adds the task's hint to f.
func (x *exchange) offerGrant(f *failure.Failure) {
	if x.session == nil || f.Status != http.StatusForbidden {
		return
	}
	task, takesGrants := x.session.task.(GrantOfferer)
	if !takesGrants {
		return
	}
	hint := task.OfferGrant(x.outcome())
	if hint == "" {
		return
	}
	// What is allowed on the host is still worth knowing. Advice to change the policy is not, for an agent.
	if f.Reason == rules.OperationNotAllowed && f.Hint != "" {
		hint += "; " + f.Hint
	}
	f.Hint = hint
}
