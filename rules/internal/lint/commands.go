package lint

import "github.com/exeat/exeat/rules/internal/policyfile"

// checkCommands points out that a credential has a program run.
func (l linter) checkCommands(c *policyfile.Credential) {
	for _, input := range c.Inputs() {
		if input.Command != "" {
			l.Warnf(c.SourceAt, "this runs a program outside the sandbox, as the gateway's user: %s", input.Command)
		}
	}
}
