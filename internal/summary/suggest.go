package summary

import (
	"slices"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/grant/narrowest"
	"github.com/exeat/exeat/rules"
)

// suggest returns the narrowest --allow that is shown to permit what r refused, or nothing. The bounds are
// the policies of the task's ancestors, which no --allow widens.
func suggest(
	file *rules.File, options rules.Options, bounds []rules.Bound, r audit.Record, wanted rules.Request,
) string {
	if !narrowest.LacksRule(r.Reason) {
		return ""
	}
	policy, err := file.Bind(options)
	if err != nil {
		return ""
	}
	allows := func(rule string, wanted rules.Request) bool {
		with := options
		with.Allow = append(slices.Clip(options.Allow), rule)
		widened, err := file.Bind(with)
		return err == nil && widened.Within(bounds...).Decide(wanted).Allowed()
	}
	return narrowest.Finder{Policy: policy, PublicNets: options.PublicNets, Allows: allows}.Rule(r, wanted)
}
