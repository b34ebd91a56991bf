package learn

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/audit/show"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/rules"
)

// Past one of the first three bounds, requests of a new shape are left out and counted.
const (
	maxHosts  = 1000
	maxShapes = 20_000
	// maxKeptBytes bounds the text of the shapes, and keeps the policy within the size of one.
	maxKeptBytes = 4 << 20
	// Past maxSiblings names in one place, further ones that were read are folded at once.
	maxSiblings = 200
)

// Config says what a policy is learnt on top of.
type Config struct {
	// Base is the file of a policy to add to. It may be empty.
	Base      string
	Options   rules.Options
	NoPresets bool
}

// A Learner collects the requests of a log, and then writes their policy.
type Learner struct {
	config   Config
	baseText []byte
	// base binds the base policy with learning on, and so knows what learning would have refused.
	base *binder
	// public allows a GET to every public address.
	public *rules.Policy

	requests   int64
	shapes     map[string]*shape
	hosts      map[string]bool
	siblings   map[string]map[string]bool
	keptBytes  int
	omitted    map[omission]*tally
	placements map[string]placement
}

// An omission is the reason why some requests are left out of the policy, as the end of a sentence.
type omission string

const (
	refused       omission = "were refused or reached no origin"
	private       omission = "went to a private address, which only you can open"
	inexpressible omission = "have a method, path or operation for which no narrow rule can be written"
	opaque        omission = "are connections of protocol tls or tcp, whose services you must write"
	followed      omission = "are redirects that the gateway followed, which need redirects: follow"
	forbidden     omission = "are refused by the given policy for more than the want of a rule"
	unverified    omission = "would not pass by the rules made for them, such as a git push that named no ref"
	masked        omission = "have a secret or a placeholder in their host, path or operation, which the log masks"
	unnamedPart   omission = "have more operations than a record names; the named ones were learnt"
	shared        omission = "went to a host whose guards cannot be copied, " +
		"since several services or one with a preset or repos have it; write its service yourself"
)

var overflowed = omission(fmt.Sprintf("came after the bound of %d hosts, %d shapes of request or %d MiB of paths; "+
	"learn from less, with --task, --host or --since", maxHosts, maxShapes, maxKeptBytes>>20))

// A tally counts the requests of one omission, and describes the first.
type tally struct {
	count int64
	first string
}

// New returns a learner. It reads the policy to add to, if there is one.
func New(config Config) (*Learner, error) {
	config.Options.FindMirror = cacheMirrors(config.Options.FindMirror)
	l := &Learner{
		config:   config,
		shapes:   map[string]*shape{},
		hosts:    map[string]bool{},
		siblings: map[string]map[string]bool{},
		omitted:  map[omission]*tally{},
	}
	file := new(rules.File)
	var err error
	if config.Base != "" {
		file, err = rules.Load(config.Base)
		if err != nil {
			return nil, err
		}
		l.baseText, err = os.ReadFile(config.Base)
		if err != nil {
			return nil, err
		}
	}
	learning := config.Options
	learning.Learn = true
	l.base, err = newBinder(file, learning)
	if err != nil {
		return nil, err
	}
	l.public, err = new(rules.File).Bind(rules.Options{Allow: []string{"*"}, PublicNets: config.Options.PublicNets})
	return l, err
}

// Add learns from a record. It never fails.
func (l *Learner) Add(r audit.Record) error {
	// An attempt record is written before the address is checked, so only the final record shows that the request
	// went out.
	if (r.Kind != audit.HTTP && r.Kind != audit.TCP) || r.Phase == audit.Attempt || r.Host == "" {
		return nil
	}
	if isLocalhostPort(r) {
		return nil
	}
	why := l.add(r)
	if why != "" {
		l.omit(why, 1, func() string { return describe(r) })
	}
	return nil
}

// isLocalhostPort reports whether a record is of a port that --localhost opened, for which no service is needed.
func isLocalhostPort(r audit.Record) bool {
	return r.Kind == audit.TCP && r.Host == rules.Localhost().String() && r.Service == r.Host
}

// mask is what is left in a record of a secret or a placeholder.
const mask = "XXXXXXXX"

// add learns from a request or a connection, and returns why it is left out, if it is.
func (l *Learner) add(r audit.Record) omission {
	isPartial := r.OmittedOperations > 0
	r = withListedOperations(r)
	request, whole := requestOf(r)
	onlyConnected := (r.Kind == audit.TCP && r.Phase == "") || r.Method == "CONNECT"
	switch {
	case onlyConnected && r.Verdict == "allow":
		return "" // It was opened, and carried nothing.
	case isIntercepted(r) && r.Reason == rules.OperationNotAllowed && r.Operation != "":
		return unopened
	case !wentOut(r):
		return refused
	case !whole:
		return inexpressible
	case r.Kind == audit.TCP && !isIntercepted(r):
		return l.unlessInBase(r, opaque)
	case r.Rule == rules.FollowRule:
		return l.unlessInBase(r, followed)
	}
	l.requests++
	v, why := l.checkBase(l.base.relevantIdentity(r), request)
	rulePath := l.base.sample.RulePath(request.Destination, r.Path)
	switch {
	case why != "" || (!v.Denied() && !v.Wildcard):
		return why
	case l.isPrivate(request.Host):
		return private
	case strings.Contains(r.Host+rulePath+r.Operation, mask):
		return masked
	}
	s, ok := shapeOf(request, rulePath)
	if !ok {
		return inexpressible
	}
	if request.Protocol != "" && s.grants == nil {
		return "" // The rules for other operations let the connection and its housekeeping pass.
	}
	s.id = l.base.relevantIdentity(r)
	s.refusal = v.Reason
	s.asked = r.Approver != ""
	why = l.addShape(&s, r)
	if why == "" && isPartial {
		return unnamedPart
	}
	return why
}

// checkBase returns the base policy's most permissive verdict, and an omission if no rule may be added.
func (l *Learner) checkBase(id identity, r rules.Request) (rules.Verdict, omission) {
	policy := l.base.policy(id)
	if policy == nil {
		return rules.Verdict{}, forbidden
	}
	v, _ := policy.Enforced().DecideRecorded(r)
	if !v.Denied() {
		// What a wildcard allows is kept, to be checked against the new policy. That is
		// bound for anonymous, so what only one task may do is not.
		if policy != l.base.sample {
			general, _ := l.base.sample.Enforced().DecideRecorded(r)
			v.Wildcard = v.Wildcard && !general.Denied()
		}
		return v, ""
	}
	lacksOnlyRule := v.Reason == rules.HostNotAllowed || v.Reason == rules.OperationNotAllowed
	if !lacksOnlyRule || v.Wants != 0 {
		return v, forbidden
	}
	if learning, _ := policy.DecideRecorded(r); learning.Unmet || learning.Reason == rules.DeniedByRule {
		return v, forbidden
	}
	return v, ""
}

// unlessInBase returns why, unless the base policy has the service that decided r.
func (l *Learner) unlessInBase(r audit.Record, why omission) omission {
	if slices.ContainsFunc(l.base.sample.Services(), func(s *rules.Service) bool { return s.Name() == r.Service }) {
		return ""
	}
	return why
}

// isPrivate reports whether host is an address that even --allow '*' does not open.
func (l *Learner) isPrivate(host rules.Host) bool {
	if _, isAddress := host.Addr(); !isAddress {
		return false
	}
	probe := rules.Request{Destination: rules.Destination{Host: host, Port: 443, TLS: true}, Method: "GET", Target: "/"}
	return !l.public.Decide(probe).Allowed()
}

// addShape counts r under its shape, and stores the shape if it is new and within the bounds.
func (l *Learner) addShape(s *shape, r audit.Record) omission {
	host := s.host()
	if s.reads() {
		l.foldExcessSiblings(host, s.segments, false)
	}
	key := s.key()
	kept := l.shapes[key]
	if kept == nil {
		size := len(key) + len(r.Path) + len(r.Operation)
		for _, value := range s.id {
			size += len(value)
		}
		isOneHostTooMany := !l.hosts[host] && len(l.hosts) == maxHosts
		if len(l.shapes) == maxShapes || l.keptBytes+size > maxKeptBytes || isOneHostTooMany {
			return overflowed
		}
		kept = s
		l.shapes[key] = s
		l.hosts[host] = true
		l.keptBytes += size
		if s.reads() {
			l.foldExcessSiblings(host, s.segments, true)
		}
	}
	maps.DeleteFunc(kept.constantIDs, func(i int, id string) bool { return s.constantIDs[i] != id })
	kept.count++
	kept.hadCredential = kept.hadCredential || r.Credential != ""
	if addr, err := netip.ParseAddr(r.Address); err == nil && r.WouldRefuse == "" && !kept.wasPrivate {
		kept.wasPrivate = l.isPrivate(rules.HostOf(addr))
	}
	return ""
}

// foldExcessSiblings replaces with * each new name in a directory that has maxSiblings already, so
// that a crawl of one directory does not use up the shapes. With note, it remembers the other names.
func (l *Learner) foldExcessSiblings(host string, segments []string, note bool) {
	parent := host
	for i, segment := range segments {
		names := l.siblings[parent]
		switch {
		case !mayFold(segment) || names[segment]:
		case len(names) == maxSiblings:
			segments[i] = "*"
		case note && names == nil:
			l.siblings[parent] = map[string]bool{segment: true}
			l.keptBytes += len(parent)
		case note:
			names[segment] = true
		}
		parent += "/" + segments[i]
	}
}

// omit counts requests that are left out. It calls what only for the first of each omission.
func (l *Learner) omit(why omission, count int64, what func() string) {
	if l.omitted[why] == nil {
		l.omitted[why] = &tally{first: what()}
	}
	l.omitted[why].count += count
}

// Notes say what was left out of the policy and why, and are safe to show.
func (l *Learner) Notes() (notes []string) {
	for _, why := range slices.Sorted(maps.Keys(l.omitted)) {
		omitted := l.omitted[why]
		note := fmt.Sprintf("left out: %d of the requests, those that %s; first %s", omitted.count, why, omitted.first)
		notes = append(notes, note)
	}
	return notes
}

// maxShown bounds a request in a message.
const maxShown = 200

// describe says what a record is about, in text that is safe to show.
func describe(r audit.Record) string {
	target := show.HostPort(r)
	if r.Kind == audit.DNS {
		return "look-up of " + safetext.Text(target, maxShown)
	}
	what := cmp.Or(r.Method, "connection")
	if isIntercepted(r) && r.Operation != "" {
		what = ""
	}
	text := fmt.Sprintf("%s %s://%s%s %s", what, r.Protocol, target, r.Path, r.Operation)
	return safetext.Text(strings.TrimSpace(text), maxShown)
}
