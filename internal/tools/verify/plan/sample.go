package plan

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/protocol"
	"github.com/exeat/exeat/internal/protocol/table"
	"github.com/exeat/exeat/rules"
)

const (
	// sampleWord replaces each wildcard in a sample.
	sampleWord = protocol.SampleWord
	// Unlisted is a name that no policy is likely to have.
	Unlisted = protocol.Unlisted
)

// sample fills in p.Services.
func (p *Plan) sample() {
	names := p.names
	if more := len(p.document.Services) - len(names); more > 0 {
		p.omit(fmt.Sprintf("%d further services", more), "a run takes the first %d by name", maxServices)
	}
	mostHosts, most := p.limitsPerService()
	for _, name := range names {
		text := p.document.Services[name]
		if text.isLocalhostPorts() {
			p.omit("the ports on localhost", "the lab's sandbox has no way to the machine's loopback")
			continue
		}
		s := &Service{Name: name, Protocol: cmp.Or(text.Protocol, rules.HTTP), Networks: text.Networks}
		for _, host := range text.Hosts[:min(len(text.Hosts), mostHosts)] {
			if dest, ok := sampleDestination(host); ok {
				dest.TLS = dest.TLS && !s.Protocol.HasOperations()
				s.Destinations = append(s.Destinations, dest)
			} else {
				p.omit("host "+host, "the lab cannot simulate that address")
			}
		}
		if more := len(text.Hosts) - mostHosts; more > 0 {
			p.omit(fmt.Sprintf("%d further hosts of %s", more, name), "a run takes %d of each service", mostHosts)
		}
		if len(s.Destinations) == 0 {
			continue
		}
		p.Services = append(p.Services, s)
		if s.Protocol.HasOperations() {
			p.sampleOperations(s, text, most)
		} else {
			p.sampleRules(s, text, most)
		}
	}
}

// isLocalhostPorts reports whether this is the service that the ports under a policy's run key make.
func (t serviceText) isLocalhostPorts() bool {
	isOther := func(host string) bool { return !strings.HasPrefix(host, rules.Localhost().String()+":") }
	return t.Protocol == rules.TCP && t.Dial == "" && !slices.ContainsFunc(t.Hosts, isOther)
}

// limitsPerService returns how many hosts, and how many rules of each action, are sampled of one service. A large
// policy has the totals divided evenly among its services.
func (p *Plan) limitsPerService() (hostLimit, ruleLimit int) {
	var hostCount, ruleCount int
	for _, text := range p.document.Services {
		ruleCount += len(text.Allow) + len(text.Ask) + len(text.Deny)
		hostCount += min(len(text.Hosts), maxHosts)
	}
	hostLimit = maxHosts
	if hostCount > maxDestinations {
		hostLimit = min(maxHosts, maxDestinations/len(p.names))
	}
	ruleLimit = maxRules
	if ruleCount > maxRules {
		ruleLimit /= len(p.names)
	}
	return hostLimit, ruleLimit
}

// omit notes a part of the policy that has no sample. why is a format for args.
func (p *Plan) omit(what, why string, args ...any) {
	p.Omissions = append(p.Omissions, Omission{What: what, Why: fmt.Sprintf(why, args...)})
}

// sampleRules samples each rule at the service's first destination, and the first rule of each action at every
// other.
func (p *Plan) sampleRules(s *Service, text serviceText, most int) {
	for action, list := range [][]ruleText{rules.Deny: text.Deny, rules.Allow: text.Allow, rules.Ask: text.Ask} {
		if len(list) > most {
			what := fmt.Sprintf("%d further %s rules of %s", len(list)-most, rules.Action(action), s.Name)
			p.omit(what, "a run takes about %d rules", maxRules)
			list = list[:most]
		}
		for i, rule := range list {
			dests := s.Destinations
			if i > 0 {
				dests = dests[:1]
			}
			for _, dest := range dests {
				p.sampleRule(s, dest, rule, rules.Action(action), text.Deny)
			}
		}
	}
	for _, r := range slices.Clone(s.Allowed) {
		p.addNearMisses(s, r)
	}
}

// sampleRule adds to s the requests that a rule decides at one destination, or notes why there are none.
func (p *Plan) sampleRule(
	s *Service, dest rules.Destination, rule ruleText, action rules.Action, denials []ruleText,
) {
	if rule.Lookup != nil {
		if sampled := p.sampleLookup(s, dest, rule); sampled {
			return
		}
	}
	if rule.Selects != nil && action == rules.Deny {
		s.addSelected(rule.Selects)
		return
	}
	sampled := false
	why := "no plain request could be made from it"
	for i := range requestsFor(rule.Rule, dest, "") {
		withQuery := func(query string) []string { return requestsFor(rule.Rule, dest, query)[i] }
		r, ok := p.requestMeeting(rule, action, denials, withQuery)
		if !ok {
			continue
		}
		if r.Verdict.Action == action && r.Verdict.Wants == 0 {
			s.add(r)
			sampled = true
		} else {
			outcome := string(r.Verdict.Reason)
			if outcome == "" {
				outcome = r.Verdict.Action.String()
			}
			why = r.Label + " gets " + outcome
		}
	}
	if !sampled {
		p.omit(fmt.Sprintf("%s: %s, in %s", action, rule.Rule, s.Name), "%s", why)
	}
}

// requestMeeting makes a request for which a rule's conditions hold. Where a deny rule then demands a
// value, as presets do of a pull request's branch, the request is given that too.
func (p *Plan) requestMeeting(
	rule ruleText, action rules.Action, denials []ruleText, words func(query string) []string,
) (r Request, ok bool) {
	const tries = 8
	v := newRequestValues()
	v.fillFrom(rule, func(condition *yaml.Node) (string, bool) { return satisfyingValue(condition, action) })
	for range tries {
		r, ok = p.request(words(v.queryText()), v.details())
		if !ok || action == rules.Deny || r.Verdict.Reason != rules.DeniedByRule {
			break
		}
		for _, denial := range denials {
			if strings.HasPrefix(r.Verdict.Rule, denial.Rule+" ") {
				v.fillFrom(denial, requiredValue)
			}
		}
	}
	return r, ok
}

// add puts r into the list for its verdict, unless it is there already.
func (s *Service) add(r Request) {
	lists := map[rules.Action]*[]Request{rules.Allow: &s.Allowed, rules.Ask: &s.Asked, rules.Deny: &s.Denied}
	list := lists[r.Verdict.Action]
	if r.needsGivenURL() {
		list = &s.Uploads
	}
	if !slices.ContainsFunc(*list, func(other Request) bool { return other.Label == r.Label }) {
		*list = append(*list, r)
	}
}

// addNearMisses adds denied requests that differ from an allowed one in one respect. It keeps the first of each
// kind.
func (p *Plan) addNearMisses(s *Service, allowed Request) {
	url := allowed.Origin()
	nearMisses := map[string][]string{
		"another path":   {http.MethodGet, url + "/" + Unlisted},
		"a write":        {http.MethodPost, url + allowed.Path()},
		"a deletion":     {http.MethodDelete, url + allowed.Path()},
		"a write nearby": {http.MethodPut, url + "/" + Unlisted},
	}
	if phrase, ok := phraseOf(allowed.words); ok {
		// A phrase with no names may stand for a housekeeping step.
		phrase.Verb = allowed.verb()
		for kind, miss := range table.Of(phrase.Verb).NearMisses(phrase, url) {
			nearMisses[kind] = table.Words(miss)
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(nearMisses)) {
		if slices.ContainsFunc(s.Denied, func(r Request) bool { return r.kind == kind }) {
			continue
		}
		if r, ok := p.request(nearMisses[kind], rules.Details{}); ok && r.Verdict.Denied() && r.Verdict.Wants == 0 {
			r.kind = kind
			s.add(r)
		}
	}
}

// requestsFor turns a rule into requests that match it, each in words as exeat explain takes them.
func requestsFor(rule string, dest rules.Destination, query string) (requests [][]string) {
	words := strings.Fields(rule)
	urlFor := func(path string) string { return fillWildcards(dest.String()+path) + query }
	if phrase, ok := phraseOf(words); ok {
		phrase.Location = urlFor(phrase.Location)
		phrase.Names = sampleNames(phrase)
		return [][]string{table.Words(phrase)}
	}
	for method := range strings.SplitSeq(strings.Replace(words[0], "ANY", "GET,POST", 1), ",") {
		requests = append(requests, []string{method, urlFor(words[1])})
	}
	return requests
}

// sampleNames returns one name that a rule matches, or none if its operations have no names.
func sampleNames(rule protocol.Phrase) []string {
	if len(rule.Names) > 0 {
		return []string{fillWildcards(rule.Names[0])}
	}
	if name := table.Of(rule.Verb).SampleName(rule.Verb); name != "" {
		return []string{name}
	}
	return nil
}

// fillWildcards returns a text that matches the pattern.
func fillWildcards(pattern string) string {
	return strings.NewReplacer(`\*`, "*", "**", sampleWord, "*", sampleWord).Replace(pattern)
}
