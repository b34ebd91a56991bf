package rules

import (
	"fmt"
	"slices"

	"github.com/exeat/exeat/rules/credentials"
	"github.com/exeat/exeat/rules/internal/collections"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/urlpath"
)

// A Policy is what one task may do. [File.Bind] makes it, and it never changes.
// The zero Policy denies everything.
type Policy struct {
	services  collections.SharedList[*Service]
	index     hostIndex
	digest    string
	settings  []policyfile.Setting
	variables []string
	logins    []credentials.Login
	signing   credentials.Source
	canaries  []string
	limits    Limits
	flows     []Flow
	prices    []policyfile.Price
	learner   *learner       // nil unless it learns
	bounded   *boundedPolicy // nil unless other policies limit it
}

// Services lists the services in the order of their names. One that an extra rule added
// to is listed again for each such rule.
func (p *Policy) Services() []*Service { return p.services.Clone() }

// SecretVariables lists the gateway's variables that credentials are or could be
// taken from.
func (p *Policy) SecretVariables() []string { return slices.Clone(p.variables) }

// Resolve judges a DNS name: it is allowed if some service allows something
// there, on any port.
func (p *Policy) Resolve(host Host) Verdict {
	if p.bounded != nil {
		return p.bounded.resolve(host)
	}
	if l := p.learner; l != nil {
		return l.allowHost(host, l.enforced.Resolve(host))
	}
	var closed []*hostEntry
	for e := range p.index.matching(host) {
		if !e.Service.allowsAnything() {
			closed = append(closed, e)
			continue
		}
		// A more specific host that allows nothing hides this entry on its port.
		hides := func(other *hostEntry) bool { return other.Port == e.Port && other.Set != e.Set }
		if !slices.ContainsFunc(closed, hides) {
			return Verdict{Action: Allow, Service: e.Service, Wildcard: e.IsWildcard()}
		}
	}
	if len(closed) > 0 {
		s := closed[0].Service
		v := s.refuse(HostNotAllowed, fmt.Sprintf("service %s allows nothing on %s", s.name, host), "")
		v.Wildcard = closed[0].IsWildcard()
		return v
	}
	return Refuse(HostNotAllowed, fmt.Sprintf("no service allows %s", host), addHostHint)
}

// Connect judges a connection or a tunnel, before it is known whether the client will
// speak TLS. For protocol tls or tcp that is all; for any other, each request inside is then
// judged by [Policy.Decide].
func (p *Policy) Connect(host Host, port uint16) Verdict {
	if p.bounded != nil {
		return p.bounded.connect(host, port)
	}
	if l := p.learner; l != nil {
		return l.allowHost(host, l.enforced.Connect(host, port))
	}
	d := Destination{Host: host, Port: port, TLS: port != hostmatch.DefaultPort(false)}
	for entry := range p.index.matching(host) {
		if entry.ServesPort(d.Port, d.TLS) {
			return Verdict{Action: Allow, Service: entry.Service, Wildcard: entry.IsWildcard()}
		}
	}
	v := p.refuseHost(d)
	v.Message = "no service allows " + d.HostPort()
	return v
}

const (
	addHostHint   = "the gateway's operator can add the host to the policy"
	plainFormHint = "send the request in its plain form"
)

// refuseHost refuses a destination that no service has. The hint names a port on which one has the host.
func (p *Policy) refuseHost(d Destination) Verdict {
	hint := addHostHint
	for entry := range p.index.matching(d.Host) {
		hint = fmt.Sprintf("service %s has this host only on port %d", entry.Service.name, entry.Port)
		if entry.Port == 0 {
			hint = fmt.Sprintf("service %s has this host only for https on port 443 and http on port 80",
				entry.Service.name)
		}
		break
	}
	return Refuse(HostNotAllowed, "no service allows "+d.String(), hint)
}

// Decide judges a request. It passes only if every reading of its method and
// path does, and each of its operations, under one credential and route.
//
// Its cost does not grow with the size of the policy, except with the rules that share a
// path or the two ends of a segment with a *, and with the services that share the host.
// Those last cost an ordinary request nothing if each keeps to a path of its own.
func (p *Policy) Decide(r Request) Verdict {
	if p.bounded != nil {
		return p.bounded.decide(r)
	}
	if p.learner != nil {
		return p.learner.decide(r)
	}
	// The buffer holds the usual case, so that an allowed request allocates nothing.
	var buffer [fewServices]*Service
	if p.index.byPathPrefix != nil && r.Protocol == "" {
		if services, deciding, wildcard := p.index.servicesByPath(r, buffer[:0]); deciding > 0 {
			// A refusal speaks of all the host's services, and so is left to the full search below.
			if v := decideAmong(r, services, deciding, wildcard); !v.Denied() {
				return v
			}
		}
	}
	services, deciding, wildcard := p.servicesFor(r.Destination, buffer[:0])
	if deciding == 0 {
		v := p.refuseHost(r.Destination)
		v.Message = "no service allows " + r.Scheme() + "://" + r.Authority()
		return v
	}
	return decideAmong(r, services, deciding, wildcard)
}

// decideAmong judges a request by the services that have its host, as [Policy.servicesFor] lists them.
func decideAmong(r Request, services []*Service, deciding int, wildcard bool) Verdict {
	if s := services[0]; s.protocol != r.Protocol {
		message := fmt.Sprintf("service %s takes only protocol %s on %s", s.name, s.Protocol(), r.HostPort())
		return s.refuse(ProtocolNotAllowed, message, "")
	}
	if r.Protocol != "" {
		v := decideOperationRequest(r, services, deciding)
		v.Wildcard = wildcard
		v.refusePrivateLiteral(r.Host)
		return v
	}
	var methodBuffer, pathBuffer [1]string
	methods, paths, err := r.readings(methodBuffer[:0], pathBuffer[:0])
	if err != nil {
		return Refuse(AmbiguousRequest, err.Error(), plainFormHint)
	}
	if v, denied := findDenial(r, services, methods, paths, nil); denied {
		return v
	}
	var v Verdict
	if in := inspect(r, services, deciding, methods, paths); in != nil {
		v = in.decide(deciding)
	} else {
		v = findPermission(r, services[:deciding], methods, paths, nil)
	}
	if !v.Denied() {
		v = v.refuseReplacement(r, services, deciding, paths)
	}
	v.Wildcard = wildcard
	v.refusePrivateLiteral(r.Host)
	return v
}

// refusePrivateLiteral denies v if the host is an address that its service may not reach.
func (v *Verdict) refusePrivateLiteral(host Host) {
	addr, isLiteral := host.Addr()
	if isLiteral && !v.Denied() && !v.Service.Reaches(host, addr) {
		v.Action = Deny
		v.Refusal = Refusal{
			Reason:  PrivateAddress,
			Message: fmt.Sprintf("%s is not a public address", addr),
			Hint:    fmt.Sprintf("service %s would need it under networks", v.Service.name),
		}
	}
}

// servicesFor appends the services that have d, the most specific first, and also returns how many of them are tied
// for the most specific match. Only those can allow a request. The others add only their deny rules.
func (p *Policy) servicesFor(d Destination, services []*Service) (_ []*Service, deciding int, wildcard bool) {
	var closest hostmatch.Set
	isTaken := false // A registry has only its own path, and leaves the rest of its host to a wildcard.
	for entry := range p.index.matching(d.Host) {
		if !entry.ServesPort(d.Port, d.TLS) {
			continue
		}
		if !isTaken || entry.Set == closest {
			closest = entry.Set
			isTaken = isTaken || !entry.Service.isRegistry()
			deciding++
		}
		services = append(services, entry.Service)
	}
	return services, deciding, closest.IsWildcard()
}

// readings appends, to two empty buffers, each method and each path that a server may take r to have.
func (r Request) readings(methodBuffer, pathBuffer []string) (methods, paths []string, err error) {
	if err := checkTarget(r.Target); err != nil {
		return nil, nil, err
	}
	methods, err = r.appendMethods(methodBuffer)
	if err != nil {
		return nil, nil, err
	}
	paths, err = urlpath.AppendReadings(pathBuffer, r.Path())
	return methods, paths, err
}
