package redirect

import (
	"fmt"

	"github.com/exeat/exeat/proxy/internal/steering"
	"github.com/exeat/exeat/rules"
)

// RefuseHop returns why the gateway may not follow a redirect to next, or nil if it may. It asks the
// policy and each policy that bounds it. sent is the sandbox's own request, and allowed the verdict on it.
func RefuseHop(policy *rules.Policy, sent, next *rules.Request, allowed *rules.Verdict) *rules.Refusal {
	for i, layer := range policy.Layers(allowed.Service) {
		v := layer.Policy.Enforced().Decide(*next)
		refusal := &v.Refusal
		// A grant of one path must not close the host's other paths to redirects that were followed before.
		isGrantedHost := v.Reason == rules.OperationNotAllowed && v.Service.HasOnlyGrants()
		switch {
		case (v.Reason == rules.HostNotAllowed || isGrantedHost) && layer.Service.Redirects() == rules.FollowRedirects:
			hop := steering.Hop{Sent: *sent, To: next.Destination}
			// A child's rule is no choice of its parent's.
			if i == 0 {
				hop.Rule = allowed.Rule
			}
			refusal = refuseSteering(layer.Service, hop)
		case v.Denied():
		case mayFollow(layer.Service, &v):
			refusal = nil
		default:
			refusal.Message = "that needs approval, or has a limit, a meter or a flow of its own"
		}
		if refusal != nil {
			return new(layer.Attribute(*refusal))
		}
	}
	return nil
}

// refuseSteering refuses a hop to a host that the policy does not mention, if the service's
// redirect_hosts lack it or the sandbox may have chosen it.
func refuseSteering(service *rules.Service, hop steering.Hop) *rules.Refusal {
	name, _ := service.Budget()
	const listFormat = `if it is the service's storage, add "redirect_hosts: [%s]" to service %s`
	listHost := fmt.Sprintf(listFormat, hop.To.Host, name)
	var listed bool
	hop.Open, listed = service.RedirectHost(hop.To.Host)
	if !listed {
		return &rules.Refusal{Message: "that host is not among the service's redirect_hosts", Hint: listHost}
	}
	found := steering.Check(hop)
	switch {
	case found == steering.None:
		return nil
	case found.EndsIfHostIsNamed():
		return &rules.Refusal{Message: found.String(), Hint: listHost}
	}
	const allowHost = "to let the client go there itself, allow the host in the policy"
	return &rules.Refusal{Message: found.String(), Hint: allowHost}
}

// mayFollow reports whether a hop with verdict v may be charged to the service that redirected. It may not
// if it needs approval, is counted, or belongs to another service that has limits, a flow or a meter.
func mayFollow(charged *rules.Service, v *rules.Verdict) bool {
	ours, _ := charged.Budget()
	theirs, limits := v.Service.Budget()
	hasNoTermsOfItsOwn := limits == rules.Limits{} && !v.Service.InFlow() && v.Service.Meter() == ""
	return v.Allowed() && len(v.Calls) == 0 && (ours == theirs || hasNoTermsOfItsOwn)
}
