package rules

import (
	"slices"

	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/policyfile"
)

// Canaries lists the variables in which a sandbox gets a fake secret.
func (p *Policy) Canaries() []string { return slices.Clone(p.canaries) }

// addCanaries gives p its canaries. None may have the variable of something that a tool needs.
func (b binder) addCanaries(canaries []strictyaml.Text, p *Policy) {
	for _, t := range canaries {
		if p.setsVariable(t.Value) {
			b.Failf(t.At, "%s is a service's variable, and cannot be a canary too; remove one", t.Value)
		}
		p.canaries = append(p.canaries, t.Value)
	}
	slices.Sort(p.canaries)
	p.canaries = slices.Compact(p.canaries)
}

// setsVariable reports whether a sandbox gets the variable as a placeholder or a setting.
func (p *Policy) setsVariable(name string) bool {
	for s := range p.services.All() {
		for _, c := range s.credentials {
			if slices.Contains(c.Variables(), name) {
				return true
			}
		}
	}
	return slices.ContainsFunc(p.settings, func(s policyfile.Setting) bool {
		return s.Kind == policyfile.EnvSetting && s.Key == name
	})
}
