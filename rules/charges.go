package rules

import (
	"slices"

	"github.com/exeat/exeat/rules/internal/hostmatch"
)

// Charges returns the Service, AlsoCharged and Calls that a request or connection counts against,
// whether or not the policy would let it pass. It is for a parent's budget, which sees only a
// summary of what its child sends. The request needs no query, headers or body: a rule that
// might match counts.
func (p *Policy) Charges(r Request) Verdict {
	r.isSummary = true
	services, deciding, _ := p.servicesFor(r.Destination, nil)
	if deciding == 0 {
		// The protocol inside a "tcp" connection is unknown.
		r.TLS = r.Port != hostmatch.DefaultPort(false)
		services, deciding, _ = p.servicesFor(r.Destination, nil)
	}
	if deciding == 0 {
		return Verdict{}
	}
	services = services[:deciding]
	decided := p.Decide(r)
	if !decided.Denied() {
		return decided
	}
	v := Verdict{Service: decided.Service}
	if !v.Service.isAccounted() {
		v.Service = services[max(0, slices.IndexFunc(services, (*Service).isAccounted))]
	}
	// The request could be for any of these services, so it is charged to each that has limits, a flow or a meter.
	for _, s := range services {
		if s.isAccounted() && !s.sameAccounting(v.Service) {
			v.AlsoCharged = append(v.AlsoCharged, s)
		}
	}
	v.addPossibleTerms(r, services)
	return v
}

// isAccounted reports whether the service has limits, a flow or a meter. A nil Service has none.
func (s *Service) isAccounted() bool {
	return s != nil && (s.budget.limits != Limits{} || s.InFlow() || s.meter != "")
}

// addPossibleTerms adds the terms of each rule that might match r.
func (v *Verdict) addPossibleTerms(r Request, services []*Service) {
	if r.Protocol != "" {
		v.addTermsOfEach(inspectOperations(r, services))
		return
	}
	methods, paths, err := r.readings(nil, nil)
	if err != nil {
		// No rule matches a request that cannot be read.
		return
	}
	in := inspect(r, services, len(services), methods, paths)
	if in == nil {
		eachRuleWithTerms(services, methods, paths, nil, v.addTerms)
		return
	}
	v.addTermsOfEach(in)
}

// addTermsOfEach adds the terms of the rules that might match each operation of a request.
func (v *Verdict) addTermsOfEach(in *inspection) {
	for _, about := range in.subjects() {
		var one Verdict
		eachRuleWithTerms(in.services, in.methods, in.paths, &about, one.addTerms)
		v.join(one)
	}
}
