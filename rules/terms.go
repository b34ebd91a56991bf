package rules

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v4"
)

// maxApprovers is more than any team would wait for.
const maxApprovers = 10

// A ruleSpec is a rule as written.
type ruleSpec struct {
	text
	terms terms
}

// terms are what a rule's long form adds. They bind every request that the rule
// matches, in the loose way of a denial, whichever rule lets it pass: no wider rule
// and no other spelling is a way round them.
type terms struct {
	maxURL, maxBody, maxCalls int64
	// approvers is set on every rule under ask, and on no other.
	approvers int
}

// A CallLimit is a rule's max_calls.
type CallLimit struct {
	// Service is the name from [Service.Budget].
	Service, Rule string
	Max           int64
}

// rules reads the list under key, which is allow, ask or deny.
func (d *decoder) rules(service object, key, what string) []ruleSpec {
	var specs []ruleSpec
	what = "a rule of " + what
	for _, item := range items(service.fields[key]) {
		var spec ruleSpec
		if item.Kind == yaml.MappingNode {
			o := d.object(item, what, shape{
				keys:     []string{"rule", "max_url", "max_body", "max_calls", "approvers"},
				reserved: []string{"query", "headers", "json", "args"},
			})
			item, spec.terms = d.require(o, "rule", what, `"rule: GET /**"`), d.terms(o, key)
		}
		if key == "ask" {
			spec.terms.approvers = max(spec.terms.approvers, 1)
		}
		var ok bool
		if spec.text, ok = d.text(item, what); ok {
			specs = append(specs, spec)
		}
	}
	return specs
}

func (d *decoder) terms(o object, under string) terms {
	for key, n := range o.fields {
		if key != "rule" && under == "deny" || key == "approvers" && under != "ask" {
			d.fail(positionOf(n), fmt.Sprintf("%s has no effect under %s; remove it, or move the rule", key, under))
		}
	}
	approvers := d.count(o, "approvers")
	if approvers > maxApprovers {
		d.fail(positionOf(o.fields["approvers"]), fmt.Sprintf("approvers may be at most %d", maxApprovers))
	}
	return terms{d.size(o, "max_url"), d.size(o, "max_body"), d.count(o, "max_calls"), int(approvers)}
}

// describe spells a rule with its terms.
func (r *rule) describe() string {
	if r.terms == (terms{}) {
		return r.text
	}
	return fmt.Sprint(r.text, r.terms)
}

// eachTermed visits each rule with terms that matches some reading of a request.
func eachTermed(services []*Service, methods, paths []string, visit func(*Service, *rule)) {
	for _, s := range services {
		if s.termed == nil {
			continue
		}
		for _, path := range paths {
			for _, method := range methods {
				for _, rule := range s.termed.all(nil, loosen(path), query{method: method, denying: true, graphql: true}) {
					visit(s, rule)
				}
			}
		}
	}
}

// applyTerms is for a verdict that lets r pass.
func (v *Verdict) applyTerms(r Request, services []*Service, methods, paths []string) {
	eachTermed(services, methods, paths, func(s *Service, rule *rule) {
		switch most := rule.terms.maxURL; {
		case v.Denied():
		case most > 0 && int64(len(r.Target)) > most:
			*v = Refuse(LimitExceeded, fmt.Sprintf("the path and query have %d bytes, and %s has max_url: %d", len(r.Target), rule.text, most), "")
			v.Service, v.Rule = s, rule.text
		default:
			v.addTerms(s, rule)
		}
	})
}

func (v *Verdict) addTerms(s *Service, r *rule) {
	if r.terms.approvers > v.Approvers {
		v.Action, v.Approvers, v.Rule = Ask, r.terms.approvers, r.text
	}
	if most := r.terms.maxBody; most > 0 && (v.MaxBody == 0 || most < v.MaxBody) {
		v.MaxBody = most
	}
	if r.terms.maxCalls == 0 {
		return
	}
	name, _ := s.Budget()
	if i := slices.IndexFunc(v.Calls, func(c CallLimit) bool { return c.Service == name && c.Rule == r.text }); i >= 0 {
		v.Calls[i].Max = min(v.Calls[i].Max, r.terms.maxCalls)
	} else {
		v.Calls = append(v.Calls, CallLimit{name, r.text, r.terms.maxCalls})
	}
}

// CallLimits lists every rule that has max_calls.
func (p *Policy) CallLimits() (limits []CallLimit) {
	for _, s := range p.services {
		name, _ := s.Budget()
		for _, rules := range [][]*rule{s.allow, s.ask} {
			for _, r := range rules {
				if r.terms.maxCalls > 0 {
					limits = append(limits, CallLimit{name, r.text, r.terms.maxCalls})
				}
			}
		}
	}
	return limits
}

// MostApprovers is the largest number that any rule wants.
func (p *Policy) MostApprovers() (most int) {
	for _, s := range p.services {
		for _, r := range s.ask {
			most = max(most, r.terms.approvers)
		}
	}
	return most
}
