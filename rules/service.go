package rules

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"unique"

	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/credentials"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/ipaddr"
	"github.com/exeat/exeat/rules/internal/pathtrie"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/urlpath"
)

// A Service is one block of a policy: hosts, rules and credentials. It never
// changes. A verdict that denies may have none, so Name, Budget, InFlow, Meter and
// RefusesKeys take a nil Service; the other methods do not.
type Service struct {
	name  string
	at    strictyaml.Position
	hosts []hostmatch.Pattern
	*rulebook
	budget budget
	route
	meter             Meter
	flowRoles         string // where the policy's flows name it
	redirects         Redirects
	dnsTypes          []string
	guards            policyfile.Guards
	login             *credentials.Login // nil unless the service defines one
	missingCredential policyfile.MissingCredential
	// unsetSlots are the slots of a first_of that has no variable set, or of a withheld key.
	unsetSlots []credentials.Slot
	// isKeyWithheld says that the service is a preset's, with a mirror for its host that does not get its key.
	isKeyWithheld bool
	settings      []policyfile.Setting // its part of the policy's

	// isExtra says that an extra rule or a grant made the service. It gets only requests that no other allows.
	isExtra bool

	narrowing narrowing    // zero unless the service's policy has bounds
	grant     *grantOrigin // nil unless a grant made the service

	// Set by compile.
	tokenPaths *pathtrie.Trie // nil if there are none
	reach      []netip.Prefix // networks, and the ranges counted as public
	routeKey   unique.Handle[string]
	anonymous  *Service
}

// A route is how a service's requests go out. Services that could both allow
// one request must agree on it.
type route struct {
	protocol    Protocol // empty for HTTP
	credentials []credentials.Credential
	certificate credentials.ClientCertificate
	networks    []netip.Prefix
	dial        Destination
	hostKeys    []string
	// registry is the base URL of one of the user's own registries, if the service is for one.
	registry string
}

// Name is the service's key in the policy. A nil Service has no name.
func (s *Service) Name() string {
	if s == nil {
		return ""
	}
	return s.name
}

// Credential returns a copy of the service's credential, or of the first of its [Service.Credentials].
func (s *Service) Credential() (credentials.Credential, bool) {
	if !s.HasCredential() {
		return credentials.Credential{}, false
	}
	c := s.credentials[0]
	c.Slots = slices.Clone(c.Slots)
	return c, true
}

// HasCredential reports whether the service has a credential.
func (s *Service) HasCredential() bool { return len(s.credentials) > 0 }

// CredentialHint says how to supply the credential that the service would take but
// does not have. It is empty otherwise. needed says that the service is of no use without.
func (s *Service) CredentialHint() (hint string, needed bool) {
	return s.missingCredential.Hint, s.missingCredential.Needed
}

// Protocol is what the service's connections carry.
func (s *Service) Protocol() Protocol { return cmp.Or(s.protocol, HTTP) }

// Redirects says how the gateway handles the service's redirects.
func (s *Service) Redirects() Redirects { return cmp.Or(s.redirects, CheckRedirects) }

// Anonymous is the service as which the gateway follows redirects: one with the
// same name that has no credential, and reaches only public addresses. It is nil
// for a service that follows none.
func (s *Service) Anonymous() *Service { return s.anonymous }

// allowsAnything reports whether the service lets anything through.
func (s *Service) allowsAnything() bool {
	return s.allow.Len()+s.ask.Len()+len(s.dnsTypes) > 0 || s.protocol.IsRelayed()
}

// HasDial reports whether the service has a fixed address.
func (s *Service) HasDial() bool { return !s.dial.Host.IsZero() }

// Dial returns where to connect for a request to d: d itself, unless the
// service has a fixed address.
func (s *Service) Dial(d Destination) Destination {
	if !s.dial.Host.IsZero() {
		d.Host = s.dial.Host
		d.Port = s.dial.Port
	}
	return d
}

// Reaches reports whether a request of this service to host may be sent to
// addr.
func (s *Service) Reaches(host Host, addr netip.Addr) bool {
	// The operator chose a fixed address, and no request can change it.
	if !s.dial.Host.IsZero() || ipaddr.IsReachable(addr, s.reach) || s.reachesAsRegistry(addr) {
		return addr.IsValid()
	}
	// A private range under "hosts" opens those addresses, but not names that
	// resolve to them.
	return s.grant == nil && host == HostOf(addr) && slices.ContainsFunc(s.hosts, func(p hostmatch.Pattern) bool {
		return p.Prefix.Contains(host.normal.Addr) && ipaddr.IsWhollyPrivate(p.Prefix)
	})
}

// compiled returns s with its indexes, or an equal service of another task that has them.
func (s *Service) compiled(public []netip.Prefix, shared *caches) *Service {
	s.routeKey = unique.Make(s.route.canonicalForm())
	withoutRules := *s
	withoutRules.rulebook = new(rulebook)
	rules := s.identity()
	// Whatever a parameter or the machine can change in a service must be in here.
	var key canonicalText
	key.add("service", withoutRules.canonicalForm(), rules, s.budget.name, s.flowRoles, fmt.Sprint(s.at, public))
	key.add("extra", strconv.FormatBool(s.isExtra))
	key.add("absence", s.missingCredential.Hint, strconv.FormatBool(s.missingCredential.Needed))
	for _, one := range s.settings {
		key.add(string(one.Kind), one.Key, one.Value, fmt.Sprint(one.At))
	}
	return shared.services.GetOrBuild(key.String(), func() *Service {
		if !s.isIndexed() {
			s.rulebook = shared.rulebooks.GetOrBuild(rules, s.index)
		}
		s.compile(public)
		return s
	})
}

// compile sets the fields that follow from the others, apart from the rulebook's indexes and routeKey.
func (s *Service) compile(public []netip.Prefix) {
	if len(s.guards.TokenPaths) > 0 {
		s.tokenPaths = pathtrie.New(s.guards.TokenPaths, urlpath.Loosen)
	}
	s.reach = slices.Concat(s.networks, public)
	if s.redirects == FollowRedirects {
		s.anonymous = &Service{name: s.name, rulebook: new(rulebook), budget: s.budget, reach: public}
	}
}

// Route returns an opaque text for how the service's requests go out: its protocol, credential,
// networks and dial. It is only to be compared, also between policies.
func (s *Service) Route() string {
	if s.routeKey == (unique.Handle[string]{}) {
		return ""
	}
	return s.routeKey.Value()
}

// A handling is how a service's requests go out, and which meter and flows apply to them.
type handling struct {
	route     unique.Handle[string]
	meter     Meter
	flowRoles string
}

func (s *Service) handling() handling {
	return handling{route: s.routeKey, meter: s.meter, flowRoles: s.flowRoles}
}

func (s *Service) sameHandling(other *Service) bool { return s.handling() == other.handling() }

// sameAccounting reports whether two services have the same handling, and it makes no difference which is charged.
func (s *Service) sameAccounting(other *Service) bool {
	return s.sameHandling(other) && s.sameBudget(other)
}

// sameBudget reports whether it makes no difference which of two services is charged.
func (s *Service) sameBudget(other *Service) bool {
	a := s.budget
	b := other.budget
	return a.name == b.name || (a.limits == Limits{} && b.limits == Limits{})
}

// refuse returns a verdict by which s denies.
func (s *Service) refuse(reason Reason, message, hint string) Verdict {
	v := Refuse(reason, message, hint)
	v.Service = s
	return v
}
