package lint

import (
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/protocol/git"
	"github.com/exeat/exeat/internal/protocol/sql"
	"github.com/exeat/exeat/rules/internal/glob"
	"github.com/exeat/exeat/rules/internal/pathtrie"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/rule"
	"github.com/exeat/exeat/rules/internal/urlpath"
)

// maxGlobs bounds the rules on operations, or with a * inside a segment, among which a service is
// searched for idle ones. A look-up may try them all, so past it the search would not be linear.
const maxGlobs = 1000

// checkIdleRules warns of the rules that have no effect, because a wider one covers them.
func (l linter) checkIdleRules(s *Service) {
	allow := newCoverIndex(s.Allow, urlpath.AsWritten)
	ask := newCoverIndex(s.Ask, urlpath.Loosen)
	deny := newCoverIndex(s.Deny, urlpath.Loosen)
	if allow == nil || ask == nil || deny == nil {
		l.Warnf(s.Written.Name.At, "service %s has over %d rules on operations or with a * inside a segment, "+
			"so it is not checked for rules that have no effect", s.name(), maxGlobs)
		return
	}
	for i, r := range s.Allow {
		at := s.Written.Allow[i].At
		// CheckShadows has warned of what a plain deny rule covers.
		if wider := deny.findWider(r); wider != nil && wider.Operation.Verb != "" {
			l.Warn(at, deniedWhole(r, wider))
		} else if wider := ask.findWider(r); wider != nil {
			l.Warnf(at, "%q never passes without approval, since %q asks about all of it; "+
				"narrow the second, or remove the first", r.Text, wider.Text)
		}
	}
	for i, r := range s.Ask {
		if wider := deny.findWider(r); wider != nil {
			l.Warnf(s.Written.Ask[i].At,
				"approval is never requested for %q, since %q denies all of it; "+
					"narrow the second, or remove the first", r.Text, wider.Text)
		}
	}
	l.checkRepeats(s.Written.Allow, s.Allow, allow)
	l.checkRepeats(s.Written.Deny, s.Deny, deny)
}

// checkRepeats warns of the rules that another in the same list covers.
func (l linter) checkRepeats(written []policyfile.Rule, rules []*rule.Rule, index *coverIndex) {
	for i, r := range rules {
		if len(r.Conditions.Parts) > 0 || r.Terms != (rule.Terms{}) {
			continue
		}
		wider := index.findWider(r)
		// Of two that cover each other, the first stays.
		if wider != nil && (index.order[wider] < i || !index.covers(r, wider)) {
			l.Warnf(written[i].At, "%q adds nothing to %q; remove it, or narrow the other", r.Text, wider.Text)
		}
	}
}

// A coverIndex has the rules of one list that have no conditions, and so may cover another rule:
// match all that it matches.
type coverIndex struct {
	trie      *pathtrie.Trie
	normalize func(string) string
	order     map[*rule.Rule]int // in the list
}

// newCoverIndex indexes rules. It returns nil past maxGlobs.
func newCoverIndex(rules []*rule.Rule, normalize func(string) string) *coverIndex {
	x := &coverIndex{normalize: normalize, order: map[*rule.Rule]int{}}
	var candidates []*rule.Rule
	seen := map[string]bool{}
	globs := 0
	for i, r := range rules {
		if len(r.Conditions.Parts) > 0 || len(r.Paths) > 1 || seen[normalize(r.Text)] {
			continue
		}
		candidates = append(candidates, r)
		seen[normalize(r.Text)] = true
		x.order[r] = i
		if r.Operation.Verb != "" || slices.ContainsFunc(strings.Split(r.Paths[0], "/"), hasInnerStar) {
			globs++
		}
	}
	if globs > maxGlobs {
		return nil
	}
	x.trie = pathtrie.New(candidates, normalize)
	return x
}

func hasInnerStar(segment string) bool {
	return segment != glob.Star && strings.Contains(segment, glob.Star)
}

// findWider returns another rule that covers r, or nil.
func (x *coverIndex) findWider(r *rule.Rule) *rule.Rule {
	if len(r.Paths) > 1 {
		return nil
	}
	query := pathtrie.Query{Method: r.Methods[0], Denying: true, IgnoreConditions: true}
	for _, wider := range x.trie.AppendAll(nil, x.normalize(r.Paths[0]), query) {
		if wider != r && x.covers(wider, r) {
			return wider
		}
	}
	return nil
}

// covers reports whether wide matches all that narrow does.
func (x *coverIndex) covers(wide, narrow *rule.Rule) bool {
	if narrow.Subtree && !wide.Subtree {
		return false
	}
	if !coversOperations(wide, narrow) || !coversMethods(wide, narrow) {
		return false
	}
	// The narrow rule's pattern is looked up as if it were a path: only a wildcard matches the mark of one.
	query := pathtrie.Query{Method: narrow.Methods[0], IgnoreConditions: true}
	return pathtrie.New([]*rule.Rule{wide}, x.normalize).Find(x.normalize(narrow.Paths[0]), query) != nil
}

func coversMethods(wide, narrow *rule.Rule) bool {
	return !slices.ContainsFunc(narrow.Methods, func(method string) bool { return !wide.CoversMethod(method) })
}

// coversOperations reports whether wide matches each operation that narrow names. It is true of
// two plain rules, and false of a plain one and another.
func coversOperations(wide, narrow *rule.Rule) bool {
	verb := narrow.Operation.Verb
	if wide.Operation.Verb == "" || verb == "" {
		return wide.Operation.Verb == verb
	}
	if verb == sql.Statement {
		return coversStatements(wide, narrow)
	}
	if narrow.Methods[0] == rule.OnConnection {
		// Only the protocol knows what the names of such a rule mean.
		sameText := func(a, b glob.Pattern) bool { return a.Text == b.Text }
		return wide.Operation.Verb == verb && slices.EqualFunc(wide.Operation.Names, narrow.Operation.Names, sameText)
	}
	covers := func(name string) bool { return wide.CoversOperation(verb, name, wide.Under != rule.Allow) }
	if narrow.Operation.Names == nil {
		names := wide.Operation.Names
		return (names == nil || slices.ContainsFunc(names, glob.Pattern.MatchesAll)) && covers("")
	}
	for _, name := range narrow.Operation.Names {
		if !covers(name.Text) {
			return false
		}
		// Only /** matches refs of two depths.
		if git.NamesRef(verb) && strings.HasSuffix(name.Text, "/**") && !covers(name.Text+"/*") {
			return false
		}
	}
	return true
}
