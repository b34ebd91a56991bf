package learn

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/rules"
)

const (
	// maxGroups are kept of each kind of change. Further ones are only counted.
	maxGroups = 2000
	// maxPrinted of them are in the text.
	maxPrinted = 25
	// maxMarked tasks have their marks kept. Past that, the verdict of a request under a flow is unknown.
	maxMarked = 100_000
)

// A Group stands for the requests that differ only in their ids, and change in the same way.
type Group struct {
	Request string `json:"request"`
	// Was is allow, ask or the reason for the refusal, and so is Now.
	Was     string `json:"was"`
	Now     string `json:"now,omitempty"`
	Service string `json:"service,omitempty"`
	Rule    string `json:"rule,omitempty"`
	Count   int64  `json:"count"`
}

// A Change is one way in which requests are decided differently.
type Change struct {
	Count int64 `json:"count"`
	// Groups has the largest first. Its counts fall short of Count past maxGroups.
	Groups []Group `json:"groups"`

	counts map[Group]int64
}

// Changes say how a policy would decide the requests of a log. All text in them is safe to show.
type Changes struct {
	Unchanged int64  `json:"unchanged"`
	Refused   Change `json:"newly_refused"`
	Asked     Change `json:"newly_asked"`
	Allowed   Change `json:"newly_allowed"`
	// Unlearnt went out only by learning, and the policy refuses them too.
	Unlearnt Change `json:"still_refused"`
	Unknown  Change `json:"cannot_tell"`
	// Skipped were stopped by something other than rules and flows, or are hops that the gateway followed.
	Skipped int64 `json:"not_compared"`
}

// A Replay judges the requests of a log again.
type Replay struct {
	binder  *binder
	changes Changes
	marks   map[string][]string
}

// NewReplay returns a replay under a policy file. The identity that options leave out is taken from each record.
func NewReplay(file *rules.File, options rules.Options) (*Replay, error) {
	options.FindMirror = cacheMirrors(options.FindMirror)
	j, err := newBinder(file, options)
	return &Replay{binder: j, marks: map[string][]string{}}, err
}

// Add replays a record. It never fails.
func (p *Replay) Add(r audit.Record) error {
	switch {
	case r.Kind == audit.Task && r.Operation == "end":
		delete(p.marks, safetext.Text(r.Task, maxShown))
	case r.Phase == audit.Attempt || r.Host == "" || isLocalhostPort(r):
	// A name that was refused stands for requests that were never made.
	case r.Kind == audit.HTTP || r.Kind == audit.TCP || (r.Kind == audit.DNS && r.Reason == rules.HostNotAllowed):
		p.compare(r)
	}
	return nil
}

// verdictOf returns the verdict of the policy that made the record. It is empty if the record does not tell.
func verdictOf(r audit.Record) string {
	carriedNothing := r.Kind == audit.TCP && r.Phase == "" && r.Operation == ""
	switch {
	case r.Rule == rules.FollowRule || (carriedNothing && r.Reason != rules.HostNotAllowed):
		return ""
	case r.WouldRefuse != "":
		return string(r.WouldRefuse)
	case wasHeld(r):
		return "ask"
	case r.Verdict == "allow" || wentOut(r):
		return "allow"
	case slices.Contains(policyReasons, r.Reason):
		return string(r.Reason)
	}
	return ""
}

// policyReasons are the refusals that come from rules and flows, and so can be replayed.
var policyReasons = []rules.Reason{
	rules.HostNotAllowed, rules.OperationNotAllowed, rules.DeniedByRule, rules.FlowDenied,
}

// wasHeld reports whether a request needed approval.
func wasHeld(r audit.Record) bool {
	wasNotApproved := r.Reason == rules.ApprovalRejected || r.Reason == rules.ApprovalTimeout
	return r.Approval != "" || r.Verdict == "ask" || wasNotApproved
}

// compare decides a request again, and counts it by how the verdict changes.
func (p *Replay) compare(r audit.Record) {
	c := &p.changes
	was := verdictOf(r)
	if was == "" {
		c.Skipped++
		return
	}
	v, sure := p.decide(r)
	wasRefused := was != "allow" && was != "ask"
	var change *Change
	switch {
	// What this very policy refused, it refused for something that the record lacks.
	case (!sure || (wasRefused && !v.Denied())) && p.wasEnforced(r):
		c.Unchanged += requestsIn(r)
		return
	// Conditions were taken to turn out well, so they cannot be why it is refused.
	case !sure && (!v.Denied() || v.Wants != 0 || v.Reason == ""):
		change = &c.Unknown
		v = rules.Verdict{Service: v.Service}
	case v.Denied() && r.WouldRefuse != "":
		change = &c.Unlearnt
	case (v.Denied() && wasRefused) || v.Action.String() == was:
		c.Unchanged += requestsIn(r)
		return
	case v.Denied():
		change = &c.Refused
	case v.Allowed():
		change = &c.Allowed
	default:
		change = &c.Asked
	}
	change.add(r, was, v)
}

// requestsIn returns how many requests a record stands for. Equal reads on a connection share one.
func requestsIn(r audit.Record) int64 {
	if !isIntercepted(r) {
		return 1
	}
	return int64(min(max(r.Count, 1), math.MaxInt32))
}

// wasEnforced reports whether this very policy was enforced on the request.
func (p *Replay) wasEnforced(r audit.Record) bool {
	if r.WouldRefuse != "" || r.Policy == "" {
		return false
	}
	policy := p.binder.policy(identityOf(r))
	return policy != nil && policy.Digest() == r.Policy
}

// decide returns the policy's verdict. sure is false if that depends on something that the record lacks.
func (p *Replay) decide(r audit.Record) (v rules.Verdict, sure bool) {
	policy := p.binder.policy(p.binder.relevantIdentity(r))
	if policy == nil {
		return v, false
	}
	if r.Kind == audit.DNS {
		host, _ := rules.ParseHost(r.Host) // A failure gives the zero host, which no policy allows.
		return policy.Resolve(host), true
	}
	request, whole := requestOf(r)
	switch {
	case !whole:
		return v, false
	case (r.Kind == audit.TCP && !isIntercepted(r)) || r.Method == "CONNECT":
		v = policy.Connect(request.Host, request.Port)
		sure = true
		if v.Allowed() && r.Kind == audit.TCP && r.Phase == audit.Done && v.Service.Protocol() == rules.HTTP {
			v = rules.Refuse(rules.ProtocolNotAllowed, "", "")
		}
	default:
		v, sure = policy.DecideRecorded(request)
		if !v.Denied() && v.MaxBody > 0 && r.Sent > v.MaxBody {
			v.Action = rules.Deny
			v.Reason = rules.LimitExceeded
		}
	}
	v, marked := p.afterMarks(policy, r, v)
	return v, sure && marked
}

// afterMarks applies the flows, and marks the task. It reports false if the task's marks were not kept.
func (p *Replay) afterMarks(policy *rules.Policy, r audit.Record, v rules.Verdict) (rules.Verdict, bool) {
	if v.Denied() || !v.Service.InFlow() {
		return v, true
	}
	task := safetext.Text(r.Task, maxShown)
	marks, known := p.marks[task]
	if !known && len(p.marks) == maxMarked {
		return v, false
	}
	name, _ := v.Service.Budget()
	v = policy.AfterMarks(v, marks)
	if !v.Denied() && !slices.Contains(marks, name) {
		p.marks[task] = append(marks, name)
	}
	return v, true
}

func (c *Change) add(r audit.Record, was string, v rules.Verdict) {
	if path, ok := strings.CutPrefix(r.Path, "/"); ok && !isIntercepted(r) {
		r.Path = "/" + strings.Join(foldIDs(strings.SplitN(path, "/", maxSegments), true), "/")
	}
	g := Group{
		Request: describe(r),
		Was:     safetext.Text(was, maxShown),
		Now:     string(v.Reason),
		Service: v.Service.Name(),
		Rule:    v.Rule,
	}
	if !v.Denied() {
		g.Now = v.Action.String()
	}
	c.Count += requestsIn(r)
	if c.counts == nil {
		c.counts = map[Group]int64{}
	}
	if c.counts[g] > 0 || len(c.counts) < maxGroups {
		c.counts[g] += requestsIn(r)
	}
}

type section struct {
	title  string
	change *Change
}

func (c *Changes) sections() []section {
	return []section{
		{"newly refused", &c.Refused},
		{"newly asked", &c.Asked},
		{"newly allowed", &c.Allowed},
		{"went out only by learning, and still refused", &c.Unlearnt},
		{"cannot tell, since a record has no query, headers, body or arguments, or lacks the identity", &c.Unknown},
	}
}

// Changes returns the result for the records so far.
func (p *Replay) Changes() *Changes {
	c := p.changes
	for _, s := range c.sections() {
		s.change.Groups = []Group{}
		for g, count := range maps.All(s.change.counts) {
			g.Count = count
			s.change.Groups = append(s.change.Groups, g)
		}
		slices.SortFunc(s.change.Groups, largestFirst)
	}
	return &c
}

func largestFirst(a, b Group) int {
	if a.Count != b.Count {
		return cmp.Compare(b.Count, a.Count)
	}
	if a.Request != b.Request {
		return cmp.Compare(a.Request, b.Request)
	}
	return cmp.Compare(a.Was+a.Now+a.Rule, b.Was+b.Now+b.Rule)
}

// String returns the report for a terminal.
func (c *Changes) String() string {
	var out strings.Builder
	for _, s := range c.sections() {
		rest := s.change.Count
		if rest > 0 {
			fmt.Fprintf(&out, "\n%s: %d\n", s.title, rest)
		}
		for _, g := range s.change.Groups[:min(len(s.change.Groups), maxPrinted)] {
			rest -= g.Count
			fmt.Fprintf(&out, "%8d  %s (%s)\n", g.Count, g.Request, g.why())
		}
		if rest > 0 {
			fmt.Fprintf(&out, "%8d  others; --json lists up to %d groups\n", rest, maxGroups)
		}
	}
	fmt.Fprintf(&out, "\n%d newly refused, %d newly asked, %d newly allowed, %d still refused, %d unchanged; ",
		c.Refused.Count, c.Asked.Count, c.Allowed.Count, c.Unlearnt.Count, c.Unchanged)
	fmt.Fprintf(&out, "%d cannot be told, %d not compared\n", c.Unknown.Count, c.Skipped)
	return out.String() + "Limits, the addresses of names and the guards around secrets are not replayed.\n"
}

func (g Group) why() string {
	text := "was " + g.Was
	if g.Now != "" {
		text += ", now " + g.Now
	}
	if g.Rule != "" {
		text += " by " + g.Service + ": " + g.Rule
	}
	return text
}
