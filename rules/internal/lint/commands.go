package lint

import (
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/credentials"
)

// checkInputs points out that a credential has a program run.
func (l linter) checkInputs(at strictyaml.Position, inputs []credentials.Input) {
	for _, input := range inputs {
		if input.Command != "" {
			l.Warnf(at, "this runs a program outside the sandbox, as the gateway's user: %s", input.Command)
		}
	}
}
