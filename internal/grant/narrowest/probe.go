package narrowest

import (
	"net/http"
	"slices"

	"github.com/exeat/exeat/rules"
)

// liftsFinerRules reports whether a plain rule lets a request pass that the policy judges by
// its operations or by conditions. The refused request cannot tell: the sandbox may have sent
// one with no body, or by another scheme, to be offered a rule that opens the real one.
func (f Finder) liftsFinerRules(rule string, refused rules.Request, isWholeHost bool) bool {
	alone, err := new(rules.File).Bind(rules.Options{Allow: []string{rule}, PublicNets: f.PublicNets})
	if err != nil {
		return true
	}
	return slices.ContainsFunc(probesLike(refused), func(probe rules.Request) bool {
		if !alone.Decide(probe).Allowed() {
			return false
		}
		v, sure := f.Policy.Enforced().DecideRecorded(probe)
		hasFinerRules := !sure || v.Operations != nil || v.ReadsMessages
		// No probes could cover all paths, so a whole host must be new to the policy.
		return hasFinerRules || (isWholeHost && v.Reason != rules.HostNotAllowed)
	})
}

// probesLike lists the requests for r's path that one rule may cover along with r.
func probesLike(r rules.Request) (probes []rules.Request) {
	methods := []string{
		r.Method, http.MethodGet, http.MethodHead, http.MethodPost,
		http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions,
	}
	destinations := []rules.Destination{
		{Host: r.Host, Port: r.Port},
		{Host: r.Host, Port: r.Port, TLS: true},
		{Host: r.Host, Port: 80},
		{Host: r.Host, Port: 443, TLS: true},
	}
	for _, to := range destinations {
		upgrade := rules.Request{Destination: to, Method: http.MethodGet, Target: r.Path(), WebSocket: true}
		probes = append(probes, upgrade)
		for _, method := range methods {
			probes = append(probes,
				rules.Request{Destination: to, Method: method, Target: r.Path()},
				rules.Request{Destination: to, Method: method, Target: r.Path() + "?query"},
				rules.Request{Destination: to, Method: method, Target: r.Path(), HasBody: true})
		}
	}
	return probes
}
