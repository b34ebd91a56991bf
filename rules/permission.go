package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/protocol/table"
	"github.com/exeat/exeat/rules/internal/collections"
	"github.com/exeat/exeat/rules/internal/pathtrie"
	"github.com/exeat/exeat/rules/internal/protocols"
	"github.com/exeat/exeat/rules/internal/rule"
	"github.com/exeat/exeat/rules/internal/urlpath"
)

// The functions in this file match every reading of a request (each way in which a server might interpret its
// method and path) against the services' rules. The subject is nil unless the request is inspected, and only plain
// rules match then.

// findDenial returns the refusal by the first deny rule that matches some reading, if there is one.
func findDenial(r Request, services []*Service, methods, paths []string, about *subject) (Verdict, bool) {
	for _, s := range services {
		if s.deny.Len() == 0 {
			continue
		}
		for _, path := range paths {
			loose := urlpath.Loosen(path)
			for _, method := range methods {
				matched := restrictingQuery(method, about).Search(s.denied, loose)
				if matched == nil {
					continue
				}
				message := fmt.Sprintf("service %s denies %s", s.name, r.describe(method, path, about))
				v := s.refuse(DeniedByRule, message, s.denialHint(matched))
				v.Rule = matched.Text
				if matched.Conditions.Has(rule.InSelects) && about.selected != "" {
					about.explainSelected(&v)
				}
				return v, true
			}
		}
	}
	return Verdict{}, false
}

// restrictingQuery returns the query for the rules that deny a loosened reading, or set terms for it.
func restrictingQuery(method string, about *subject) pathtrie.Query {
	return pathtrie.Query{Method: method, Denying: true, Loose: true, Inspector: about.inspector()}
}

// findPermission lets a request pass if some rule under "allow" or "ask" matches each of its readings,
// and all those rules are of services that handle and count it alike.
func findPermission(r Request, services []*Service, methods, paths []string, about *subject) Verdict {
	var v Verdict
	for _, path := range paths {
		_, isGit := about.RepositoryAt(path, false)
		for i, method := range methods {
			// A form that says _method=GET still has a body, by way of POST.
			q := pathtrie.Query{Method: method, HasBody: r.HasBody && i == 0, Inspector: about.inspector()}
			s, matched := findAllow(services, path, q)
			if matched == nil {
				s, matched = about.findPlainPush(services, path)
			}
			switch {
			case matched == nil:
				return refuseOperation(r, services, method, path, about)
			case v.Service == nil:
				v = Verdict{Action: Allow, Service: s, Rule: matched.Text}
			case !s.sameAccounting(v.Service):
				return belongsToBoth(r.readAs(method, path), v.Service, s)
			}
			if isGit {
				if other := findConflictingService(services, s, path, q); other != nil {
					return belongsToBoth(r.readAs(method, path), s, other)
				}
			}
			if about != nil {
				v.addOperationTerms(s, matched, about.operation.Verb, path, q)
			}
		}
	}
	v.applyTerms(r, services, methods, paths, about)
	return v
}

// addOperationTerms adds the terms of a rule that lets an operation pass without naming it, and
// so would not be found by applyTerms.
func (v *Verdict) addOperationTerms(s *Service, matched *rule.Rule, verb Verb, path string, q pathtrie.Query) {
	isHousekeeping := table.Traits(verb).IsHousekeeping
	if matched.Under == rule.Ask && !isHousekeeping {
		v.addTerms(s, matched)
	}
	if matched.Operation.Verb != "" && (isHousekeeping || verb == GitUpload) {
		v.merge(Verdict{MaxBody: widestBody(s, path, q)}, false)
	}
}

// widestBody bounds what several rules let pass beside the operations that they name, by
// the largest of their max_body. It is zero if one has none.
func widestBody(s *Service, path string, q pathtrie.Query) (most int64) {
	rules := q.SearchAll(s.allowed, path)
	q.Loose = true
	if s.asked != nil {
		rules = append(rules, q.SearchAll(s.asked, urlpath.Loosen(path))...)
	}
	for _, r := range rules {
		if r.Terms.MaxBody == 0 {
			return 0
		}
		most = max(most, r.Terms.MaxBody)
	}
	return most
}

// belongsToBoth refuses a request that two services could each allow.
func belongsToBoth(what string, a, b *Service) Verdict {
	message := fmt.Sprintf("%s belongs to both service %s and service %s", what, a.name, b.name)
	return Refuse(AmbiguousRequest, message, plainFormHint)
}

// findAllow finds a rule that lets a reading pass, if only with approval.
func findAllow(services []*Service, path string, q pathtrie.Query) (*Service, *rule.Rule) {
	for _, s := range services {
		if matched := q.Search(s.allowed, path); matched != nil {
			return preferRegistry(services, s, matched, path, q)
		}
	}
	q.Loose = true
	for _, s := range services {
		if s.asked == nil || s.isRegistry() {
			continue
		}
		if matched := q.Search(s.asked, urlpath.Loosen(path)); matched != nil {
			return s, matched
		}
	}
	return nil, nil
}

// findConflictingService finds a service that would handle a git request differently. A git
// rule and a plain one are on different paths, so no check of the file shows where they meet.
func findConflictingService(services []*Service, chosen *Service, path string, q pathtrie.Query) *Service {
	for i, s := range services {
		if s.sameHandling(chosen) {
			continue
		}
		if _, matched := findAllow(services[i:i+1], path, q); matched != nil {
			return s
		}
	}
	return nil
}

// refuseOperation refuses a request because no rule allows one of its readings.
func refuseOperation(r Request, services []*Service, method, path string, about *subject) Verdict {
	what := r.describe(method, path, about)
	protocol := ""
	if about != nil {
		what += about.unmet
		protocol = about.operation.Verb.Protocol()
	}
	withoutBody := pathtrie.Query{Method: method, Inspector: about.inspector()}
	_, allowsWithoutBody := findAllow(services, path, withoutBody)
	if allowsWithoutBody != nil {
		what += " with a body"
	}
	message := fmt.Sprintf("service %s does not allow %s", services[0].name, what)
	v := services[0].refuse(OperationNotAllowed, message, allowedHere(services, protocol))
	v.BodyRefused = allowsWithoutBody != nil
	if about != nil {
		v.Unmet = about.unmet != ""
		v.Hint = cmp.Or(about.remedy, v.Hint)
	}
	return v
}

// describe names the operation if there is one, and else the request.
func (r Request) describe(method, path string, about *subject) string {
	if about == nil || about.operation.Verb == "" {
		return r.readAs(method, path)
	}
	if r.Protocol != "" {
		return "the sandbox to " + protocols.Describe(about.operation.Verb, about.operation.Name, about.repository)
	}
	repository, isGit := about.RepositoryAt(path, false)
	what := "the sandbox to " + protocols.Describe(about.operation.Verb, about.operation.Name, repository)
	if !isGit && (method != "POST" || len(about.paths) > 1) {
		what += " by " + r.readAs(method, path)
	}
	return what
}

// readAs names the request, and the reading that decided if it is another.
func (r Request) readAs(method, path string) string {
	what := errtext.Clip(r.RuleMethod()) + " " + errtext.Clip(r.Path())
	if method != r.RuleMethod() || path != urlpath.UpperEscapes(r.Path()) {
		what += fmt.Sprintf(", which a server may read as %s %s", errtext.Clip(method), errtext.Clip(path))
	}
	return what
}

// maxHintRules keeps a refusal short enough to read.
const maxHintRules = 12

// allowedHere lists what the services do allow: in one protocol, if they have rules of it.
func allowedHere(services []*Service, protocol string) string {
	var lines []string
	total := 0
	for _, s := range services {
		for _, rules := range []collections.SharedList[*rule.Rule]{s.allow, s.ask} {
			if protocol != "" {
				isOther := func(r *rule.Rule) bool { return !strings.HasPrefix(r.Text, protocol+" ") }
				rules = collections.SharedListOf(slices.DeleteFunc(rules.Clone(), isOther)...)
			}
			total += rules.Len()
			for r := range rules.All() {
				if len(lines) == maxHintRules {
					break
				}
				line := r.Text
				if r.Under == rule.Ask {
					line += " (with approval)"
				}
				lines = append(lines, line)
			}
		}
	}
	switch {
	case total == 0 && protocol != "":
		return allowedHere(services, "")
	case total == 0:
		return "nothing is allowed here"
	case total > len(lines):
		lines = append(lines, fmt.Sprintf("and %d more", total-len(lines)))
	}
	return "allowed here: " + strings.Join(lines, ", ")
}
