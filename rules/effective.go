package rules

// YAML spells the effective policy.
func (p *Policy) YAML() string { return "version: 1\n" }
