package rules

import (
	"fmt"
	"slices"

	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/preset"
	"github.com/exeat/exeat/rules/internal/rule"
)

// This file has what a policy can tell a person about its refusals, its presets and its prices.

// ServerToolOf returns the entry of server_tools that turns off the service's deny rule with that text, as
// [Verdict.Rule] has it. It is empty if there is none.
func (s *Service) ServerToolOf(denyRule string) string {
	for r := range s.deny.All() {
		if r.Text == denyRule {
			return r.ServerTool
		}
	}
	return ""
}

// denialHint names the deny rule that matched, and the key that turns it off if there is one.
func (s *Service) denialHint(matched *rule.Rule) string {
	hint := "denied by: " + matched.Text
	if matched.ServerTool == "" {
		return hint
	}
	const format = `%s; the provider would do this beyond the gateway's reach; ` +
		`to allow it, add "server_tools: [%s]" to service %s`
	return fmt.Sprintf(format, hint, matched.ServerTool, s.budgetName())
}

// HasService reports whether the file has an entry of that name under services.
func (f *File) HasService(name string) bool {
	return slices.ContainsFunc(f.content.Services, func(s policyfile.Service) bool { return s.Name.Value == name })
}

// PresetForTool returns the name of the preset that a program needs, such as pypi for pip. It is empty if there
// is none, or if it is the program's own name.
func PresetForTool(program string) string { return preset.ForTool(program) }

// HasPrice reports whether an entry under prices is for a model.
func (p *Policy) HasPrice(model string) bool {
	matches := func(price policyfile.Price) bool { return price.Model.Matches(model, true) }
	return model != "" && slices.ContainsFunc(p.prices, matches)
}
