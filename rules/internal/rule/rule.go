// Package rule parses one rule of a policy, with its parameters filled in, and holds the result:
// methods, a path pattern, an operation, conditions and terms. Package pathtrie indexes rules,
// and package rules tests their conditions against a request.
package rule

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/protocol"
	"github.com/exeat/exeat/internal/protocol/table"
	"github.com/exeat/exeat/internal/yamlnode"
	"github.com/exeat/exeat/rules/internal/protocols"
)

// A List is one of a service's three lists of rules.
type List uint8

// The lists. Their order breaks ties between rules of equal text.
const (
	Deny List = iota
	Allow
	Ask
)

// String returns the list's key in a policy.
func (l List) String() string { return [...]string{Deny: "deny", Allow: "allow", Ask: "ask"}[l] }

// A Rule is one entry under "allow", ask or deny. It never changes once its policy is bound.
type Rule struct {
	Text    string // in normal form, with its conditions
	Under   List
	Methods []string
	// Paths has the path as written, encoded and decoded, with [glob.Star] for each *.
	Paths []string
	// Subtree says that the path ends in /**, which Paths leave off.
	Subtree bool

	Operation  protocols.Pattern
	Conditions Conditions
	Terms      Terms
	// ServerTool is the entry of server_tools that turns the rule off, if one does.
	ServerTool string

	// names are the texts of Operation.Names, for a [protocol.Connection], which matches them itself.
	names []string
}

// Terms are the limits that a rule's long form adds. They apply to every request that the rule
// matches loosely, as a deny rule does, whichever rule lets the request pass. So no wider rule and
// no other spelling is a way to bypass them. Zero means no limit.
type Terms struct {
	MaxURL, MaxBody, MaxCalls int64
	// Approvers is set on every rule under "ask", and on no other.
	Approvers int
}

// IsPlain reports whether the method and path alone say if the rule matches.
func (r *Rule) IsPlain() bool { return r.Operation.Verb == "" && len(r.Conditions.Parts) == 0 }

// CoversMethod reports whether the rule names a method. GET includes HEAD.
func (r *Rule) CoversMethod(method string) bool {
	for _, m := range r.Methods {
		if m == method || m == AnyMethod || (m == "GET" && method == "HEAD") {
			return true
		}
	}
	return false
}

// Permits is CoversMethod for a rule under "allow". Whoever allows GET means reading, so it
// takes ANY to send a body with it.
func (r *Rule) Permits(method string, hasBody bool) bool {
	if hasBody && (method == "GET" || method == "HEAD") {
		return slices.Contains(r.Methods, AnyMethod)
	}
	return r.CoversMethod(method)
}

// SharesMethod reports whether some method is covered by both rules.
func (r *Rule) SharesMethod(other *Rule) bool {
	return slices.ContainsFunc(r.Methods, other.CoversMethod) || slices.ContainsFunc(other.Methods, r.CoversMethod)
}

// CoversOperation reports whether the rule's operation pattern matches: to let the operation pass,
// or if restricting, to deny it or set its terms.
func (r *Rule) CoversOperation(verb protocol.Verb, name string, restricting bool) bool {
	p := table.Of(verb)
	if p == nil || r.Operation.Verb.Protocol() != p.Name() {
		return false
	}
	matched := protocol.Rule{
		Verb:        r.Operation.Verb,
		HasNames:    r.Operation.Names != nil,
		Allows:      r.Under == Allow,
		Denies:      r.Under == Deny,
		Restricting: restricting,
	}
	if c, onConnection := p.(protocol.Connection); onConnection {
		return c.Matches(matched, r.names, verb, name)
	}
	loose := restricting || r.Under != Allow
	return r.Operation.HasName(name, p.Covers(matched, verb), loose)
}

// Writes reports whether the rule lets a body or a change out.
func (r *Rule) Writes() bool {
	if c, onConnection := table.Of(r.Operation.Verb).(protocol.Connection); onConnection {
		return c.Writes(r.Operation.Verb, r.names)
	}
	if verb := r.Operation.Verb; verb != "" {
		return !table.Traits(verb).OnlyReads
	}
	return slices.ContainsFunc(r.Methods, func(method string) bool {
		return method != "GET" && method != "HEAD" && method != "OPTIONS"
	})
}

// Compare orders rules by all that they say. It is zero only for rules that mean the same.
func Compare(a, b *Rule) int {
	switch {
	case a.Text != b.Text:
		return cmp.Compare(a.Text, b.Text)
	case a.Under != b.Under:
		return cmp.Compare(a.Under, b.Under)
	case a.Terms != b.Terms:
		return slices.Compare(a.Terms.values(), b.Terms.values())
	}
	return slices.Compare(a.Conditions.Revealed, b.Conditions.Revealed)
}

func (t Terms) values() []int64 { return []int64{t.MaxURL, t.MaxBody, t.MaxCalls, int64(t.Approvers)} }

// Node returns the rule as a policy file writes it, in the long form only if it needs that.
func (r *Rule) Node() *yaml.Node {
	n := yamlnode.FlowMap()
	yamlnode.Put(n, "rule", yamlnode.Text(strings.TrimSuffix(r.Text, " "+r.Conditions.String())))
	r.Conditions.putInto(n)
	if r.Terms.Approvers > 1 {
		yamlnode.Put(n, "approvers", yamlnode.Plain(r.Terms.Approvers))
	}
	yamlnode.Put(n, "max_calls", yamlnode.Count(r.Terms.MaxCalls))
	yamlnode.Put(n, "max_url", yamlnode.Size(r.Terms.MaxURL))
	yamlnode.Put(n, "max_body", yamlnode.Size(r.Terms.MaxBody))
	return yamlnode.ShortForm(n)
}
