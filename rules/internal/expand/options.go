package expand

import (
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/param"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/glob"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/rule"
)

// These are replaced in a rule by each entry of a service's "repos" or "push".
const (
	reposMark        = "${repos}"
	escapedReposMark = "${repos_escaped}"
	pushMark         = "${push}"
)

// applyOptions turns the rules of the services into those that the options ask for. It drops a
// preset's service that has lost all its rules.
func (e Expander) applyOptions(o policyfile.Options, services []policyfile.Service) []policyfile.Service {
	e.checkOptions(o, services)
	var kept []policyfile.Service
	for _, s := range services {
		hadRules := s.RuleCount() > 0
		s.Allow = expandRules(o, s.Allow)
		s.Ask = expandRules(o, s.Ask)
		s.Deny = expandRules(o, s.Deny)
		if !s.FromPreset || !hadRules || s.RuleCount() > 0 {
			kept = append(kept, s)
		}
	}
	return kept
}

// checkOptions reports the options that no rule of the services uses.
func (e Expander) checkOptions(o policyfile.Options, services []policyfile.Service) {
	if len(services) == 0 {
		return
	}
	var rules []policyfile.Rule
	for _, s := range services {
		rules = slices.Concat(rules, s.Allow, s.Ask, s.Deny)
	}
	e.checkUsed("repos", o.Repos, rules)
	e.checkUsed("push", o.Push, rules)
	tools := serverTools(rules)
	for _, t := range o.ServerTools {
		if len(tools) == 0 {
			e.Fail(t.At, "no rule of this service is about a server tool; remove server_tools")
		} else if !policyfile.IsEveryTool(t.Value) && !slices.Contains(tools, t.Value) {
			e.Failf(t.At, "this service has no server tool %q%s",
				errtext.Clip(t.Value), errtext.DidYouMean(t.Value, tools))
		}
	}
}

func (e Expander) checkUsed(key string, values []strictyaml.Text, rules []policyfile.Rule) {
	uses := func(r policyfile.Rule) bool {
		toggles := strings.HasPrefix(r.Toggle.If, key) || strings.HasPrefix(r.Toggle.Unless, key)
		return toggles || strings.Contains(r.Value, "${"+key)
	}
	if values != nil && !slices.ContainsFunc(rules, uses) {
		e.Failf(values[0].At, "no rule of this service uses %s; remove it, or take the github or gitlab preset", key)
	}
}

// serverTools lists, in order, the tools that the rules name in an if or an unless.
func serverTools(rules []policyfile.Rule) []string {
	var tools []string
	for _, r := range rules {
		for _, word := range []string{r.Toggle.If, r.Toggle.Unless} {
			if policyfile.NamesTool(word) {
				tools = append(tools, word)
			}
		}
	}
	slices.Sort(tools)
	return slices.Compact(tools)
}

// expandRules drops the rules that are turned off, and repeats the others for each repository and ref.
func expandRules(o policyfile.Options, rules []policyfile.Rule) []policyfile.Rule {
	var expanded []policyfile.Rule
	for _, r := range rules {
		// Whether a login is on is known only when the policy is bound.
		isOn := r.Toggle.If == "" || r.Toggle.If == policyfile.LoginToggle || o.Has(r.Toggle.If)
		isOff := r.Toggle.Unless != "" && r.Toggle.Unless != policyfile.LoginToggle && o.Has(r.Toggle.Unless)
		if !isOn || isOff {
			continue
		}
		copies := repeat([]policyfile.Rule{r}, reposMark, o.Repos)
		copies = repeat(copies, escapedReposMark, o.Repos)
		copies = repeat(copies, pushMark, o.Push)
		expanded = append(expanded, copies...)
	}
	return expanded
}

// repeat returns each rule that has the mark once for each value, with that value's position.
func repeat(rules []policyfile.Rule, mark string, values []strictyaml.Text) []policyfile.Rule {
	var repeated []policyfile.Rule
	for _, r := range rules {
		if !strings.Contains(r.Value, mark) {
			repeated = append(repeated, r)
			continue
		}
		for _, t := range values {
			one := r
			one.Text = strictyaml.Text{Value: fill(r.Value, mark, t.Value), At: t.At}
			repeated = append(repeated, one)
		}
	}
	return repeated
}

// fill puts a value in the place of its mark. It narrows a ** to one level where more of the path would follow it.
func fill(line, mark, value string) string {
	level := strings.ReplaceAll(value, "**", "*")
	if value == "**" {
		level = "*/*"
	}
	if mark == escapedReposMark {
		return strings.ReplaceAll(line, mark, strings.ReplaceAll(param.EscapeName(level), "${", "${"+param.EscapedMark))
	}
	return strings.NewReplacer(mark+"/", level+"/", mark+".", level+".", mark, value).Replace(line)
}

// fillLookups returns the rules with the service's repos in their lookups. It leaves out a
// rule whose lookup then accepts nothing.
func fillLookups(rules []policyfile.Rule, repos []strictyaml.Text) []policyfile.Rule {
	var filled []policyfile.Rule
	for _, r := range rules {
		if usesRepos(r.Conditions.Lookup) {
			r.Conditions.Lookup = withRepos(r.Conditions.Lookup, repos)
			if len(r.Conditions.Lookup.Is) == 0 {
				continue
			}
			if repos != nil && r.Toggle.If == "" {
				// This shows checkOptions that repos has an effect.
				r.Toggle.If = "repos"
			}
		}
		filled = append(filled, r)
	}
	return filled
}

// usesRepos reports whether a lookup accepts the service's repos. A nil lookup does not.
func usesRepos(l *rule.Lookup) bool { return l != nil && slices.ContainsFunc(l.Is, isReposMark) }

func isReposMark(p glob.Pattern) bool { return p.Text == reposMark }

// withRepos returns a copy that has the entries of repos in the place of their mark.
func withRepos(l *rule.Lookup, repos []strictyaml.Text) *rule.Lookup {
	filled := *l
	filled.Is = slices.DeleteFunc(slices.Clone(l.Is), isReposMark)
	for _, repo := range repos {
		if repo.Value == "**" {
			repo.Value = "*/**"
		}
		filled.Is = append(filled.Is, glob.NewPattern(repo.Value))
	}
	return &filled
}
