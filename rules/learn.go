package rules

import (
	"fmt"
	"net/netip"
	"net/textproto"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/protocol"
	"github.com/exeat/exeat/internal/protocol/git"
	"github.com/exeat/exeat/internal/protocol/table"
	"github.com/exeat/exeat/rules/internal/collections"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/pathtrie"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/rule"
	"github.com/exeat/exeat/rules/internal/urlpath"
)

// learningService is the name under which a host of no service is judged, counted and
// recorded. No service of a file can have it.
const learningService = "(learning)"

// A learner lets pass what a policy refuses only for lack of an allow rule. It judges such a
// request again by permissive copies of the policy's services, which allow everything, keep all
// other rules, and have no credential and no access to private addresses.
type learner struct {
	enforced *Policy
	// permissive has the copy of each service. There is none for a service that is not for public HTTP.
	permissive map[*Service]*Service
	// unknownHosts is the service for the hosts that the policy does not have.
	unknownHosts *Service
	// conditional has, for a copy, the rules under "allow" and "ask" that have conditions.
	conditional map[*Service]*pathtrie.Trie
}

// withLearning returns the policy that learns what p lacks.
func (p *Policy) withLearning(public []netip.Prefix, flows []policyfile.Flow) *Policy {
	unknownHosts := &Service{
		name:      learningService,
		rulebook:  new(rulebook),
		flowRoles: policyfile.FlowRoles(flows, learningService),
	}
	l := &learner{
		enforced:     p,
		permissive:   map[*Service]*Service{},
		unknownHosts: unknownHosts.permissiveCopy(public),
		conditional:  map[*Service]*pathtrie.Trie{},
	}
	for s := range p.services.All() {
		if s.protocol != "" || len(s.networks) > 0 || s.HasDial() {
			continue
		}
		permissive := s.permissiveCopy(public)
		conditional := slices.DeleteFunc(s.allowAndAsk(), func(r *rule.Rule) bool {
			return len(r.Conditions.Parts) == 0
		})
		l.permissive[s] = permissive
		l.conditional[permissive] = pathtrie.New(conditional, urlpath.Loosen)
	}
	learning := *p
	learning.learner = l
	return &learning
}

// permissiveCopy returns a copy of s that also allows ANY /**, and has no route of its own.
func (s *Service) permissiveCopy(public []netip.Prefix) *Service {
	everything, _ := rule.New(rule.AnyMethod, "/**") // a valid rule
	everything.Text = learningService
	book := &rulebook{allow: collections.SharedListOf(append(s.allow.Slice(), everything)...), ask: s.ask, deny: s.deny}
	permissive := &Service{
		name:      s.name,
		rulebook:  book.index(),
		budget:    s.budget,
		meter:     s.meter,
		flowRoles: s.flowRoles,
		redirects: s.redirects,
		guards:    s.guards,
	}
	permissive.compile(public)
	return permissive
}

// Enforced is the policy as it is without [Options.Learn].
func (p *Policy) Enforced() *Policy {
	if p.learner == nil {
		return p
	}
	if p.bounded != nil {
		return p.bounded.enforced
	}
	return p.learner.enforced
}

// allowHost turns the refusal of a name or a tunnel into an allowance, unless the host stays closed.
// Nothing leaves by those until a request is judged.
func (l *learner) allowHost(host Host, v Verdict) Verdict {
	if !v.Denied() {
		return v
	}
	if _, deciding := l.servicesFor(Destination{Host: host}); deciding == 0 {
		return v
	}
	return Verdict{Action: Allow, Service: l.unknownHosts, Wildcard: true, WouldRefuse: v.Reason}
}

// decide judges a request by the enforced policy, and then by the permissive copies if it only lacks a rule.
func (l *learner) decide(r Request) Verdict {
	refused := l.enforced.Decide(r)
	lacksRule := refused.Reason == HostNotAllowed || refused.Reason == OperationNotAllowed
	// An unmet condition is a refusal that the policy's author intended, so learning must not override it.
	// Operations on a connection always go out with a credential, which learning never gives.
	if !lacksRule || refused.Wants != 0 || refused.Unmet || r.Protocol != "" {
		return refused
	}
	services, deciding := l.servicesFor(r.Destination)
	if deciding == 0 {
		return refused
	}
	v := decideAmong(r, services, deciding, true)
	if v.Denied() {
		return v
	}
	for _, s := range services[:deciding] {
		matched := findConditional(l.conditional[s], r, v)
		if matched == nil {
			continue
		}
		message := fmt.Sprintf(
			"service %s sets conditions on what a server may take this request for, so it is not learnt", s.name)
		refusal := s.refuse(OperationNotAllowed, message, "send it plainly and alone, as allowed by: "+matched.Text)
		refusal.Operations = v.Operations
		refusal.repository = v.repository
		refusal.Unmet = true
		return refusal
	}
	v.WouldRefuse = refused.Reason
	return withOperations(r, v)
}

// findConditional finds a rule that would match some reading or operation of a request, as
// a deny rule does, if it had no conditions. Whether they are met makes no difference, since
// the rule that the request would teach has none.
func findConditional(conditional *pathtrie.Trie, r Request, v Verdict) *rule.Rule {
	if conditional == nil {
		return nil
	}
	// The request has been allowed, so it can be read.
	methods, paths, _ := r.readings(nil, nil)
	for _, path := range paths {
		path = urlpath.Loosen(path)
		locations := []string{path}
		if endpoint, repository := git.FindEndpoint(path); endpoint != nil {
			locations = append(locations, git.BareRepository(repository))
		}
		for _, method := range methods {
			query := pathtrie.Query{Method: method, Denying: true, IgnoreConditions: true}
			for _, location := range locations {
				for _, candidate := range conditional.AppendAll(nil, location, query) {
					isOnPath := candidate.Operation.Verb == "" && location == path
					// Operations on a WebSocket are not read, so they may be any.
					if isOnPath || r.WebSocket || coversAny(candidate, v.Operations) {
						return candidate
					}
				}
			}
		}
	}
	return nil
}

// coversAny reports whether a rule would restrict one of the operations.
func coversAny(r *rule.Rule, operations []Operation) bool {
	return slices.ContainsFunc(operations, func(o Operation) bool { return r.CoversOperation(o.Verb, o.Name, true) })
}

// servicesFor is like [Policy.servicesFor], but those that decide are permissive copies. None
// decide if the destination stays closed.
func (l *learner) servicesFor(d Destination) (services []*Service, deciding int) {
	if d.Host.IsZero() {
		return nil, 0
	}
	services, deciding, _ = l.enforced.servicesFor(d, nil)
	if deciding == 0 {
		// Another port must be no way to bypass a host's rules, limits and flows.
		services, deciding = l.enforced.servicesOnAnyPort(d.Host)
	}
	if deciding == 0 {
		return []*Service{l.unknownHosts}, 1
	}
	for i, s := range services[:deciding] {
		services[i] = l.permissive[s]
		// The request could be for any of these services, so they must all treat it alike.
		if services[i] == nil || !services[i].sameGuards(services[0]) {
			return nil, 0
		}
	}
	return services, deciding
}

// servicesOnAnyPort is like [Policy.servicesFor], but ignores ports.
func (p *Policy) servicesOnAnyPort(host Host) (services []*Service, deciding int) {
	var closest hostmatch.Set
	for entry := range p.index.matching(host) {
		if deciding == 0 || entry.Set == closest {
			closest = entry.Set
			deciding++
		}
		services = append(services, entry.Service)
	}
	return services, deciding
}

// Owners lists the services that decide for d. If none has its port, it lists those that would
// on another, and the wider ones that have deny rules. One may come twice. exact says that they
// name the very host and port, and so would go on deciding beside one more service that did.
func (p *Policy) Owners(d Destination) (owners []*Service, exact bool) {
	services, deciding, _ := p.servicesFor(d, nil)
	if deciding == 0 {
		services, deciding = p.servicesOnAnyPort(d.Host)
		wider := slices.DeleteFunc(services[deciding:], func(s *Service) bool { return s.deny.Len() == 0 })
		return append(services[:deciding], wider...), false
	}
	exact = slices.ContainsFunc(services[0].hosts, func(h hostmatch.Pattern) bool {
		isHost := (h.Name != "" && h.Name == d.Host.normal.Name) || h.Prefix.Contains(d.Host.normal.Addr)
		return h.IsExact() && h.ServesPort(d.Port, d.TLS) && isHost
	})
	return services[:deciding], exact
}

// sameGuards reports whether it makes no difference to a permissive copy which of two services it is of.
func (s *Service) sameGuards(other *Service) bool {
	return s.sameAccounting(other) &&
		s.guards.AllowsForeign == other.guards.AllowsForeign &&
		s.guards.RefusesKeys == other.guards.RefusesKeys
}

// withOperations adds to v what the request does, so that its record can teach a narrower rule than
// POST. If the request has yet to be read for that, it returns a verdict that wants it read.
func withOperations(r Request, v Verdict) Verdict {
	if v.Operations != nil || r.isSummary || r.WebSocket || len(r.OtherMethods()) > 0 {
		return v
	}
	in := newInspection(r)
	in.methods = []string{r.Method}
	in.paths = []string{r.Path()}
	if in.readGit() != nil {
		in.wants = likelyFormat(r)
		in.operations = nil
		in.repository = ""
	}
	if in.wants != 0 && r.Read == 0 {
		unread := Refuse(OperationNotAllowed, "the request has not been read for what it does", "")
		unread.Service = v.Service
		unread.Wants = in.wants
		return unread
	}
	v.Operations = in.operations
	v.repository = in.repository
	if in.operations == nil {
		v.Operations = r.Operations
	}
	return v
}

// likelyFormat guesses a request's format by the conventions of the protocols, since no rule names the endpoint.
func likelyFormat(r Request) Format {
	contentType := textproto.MIMEHeader(r.Header).Get("Content-Type")
	if r.Method != "POST" || !r.HasBody || !strings.HasPrefix(contentType, "application/json") {
		return 0
	}
	path := urlpath.Loosen(r.Path())
	for _, p := range table.All {
		if recognizer, ok := p.(protocol.Recognizer); ok && recognizer.Recognizes(path, r.Header) {
			return recognizer.BodyFormat()
		}
	}
	return 0
}

// DecideRecorded judges a request of which only a record is left: it has no query, headers, body or arguments.
// Conditions on those are assumed to favour the request. The verdict is not sure if that was needed, or if it wants
// operations that the request does not list.
func (p *Policy) DecideRecorded(r Request) (v Verdict, sure bool) {
	r.Read |= PlainJSON
	r.assumedConditions = new(bool)
	v = p.Decide(r)
	return v, !*r.assumedConditions && v.Wants == 0
}
