package lint

import (
	"github.com/exeat/exeat/internal/protocol/sql"
	"github.com/exeat/exeat/rules/internal/rule"
)

// coversStatements is coversOperations for a narrow rule on SQL.
func coversStatements(wide, narrow *rule.Rule) bool {
	for verb, traits := range (sql.Protocol{}).Verbs() {
		isNamed := !traits.IsHousekeeping && narrow.CoversOperation(verb, "", false)
		if isNamed && !wide.CoversOperation(verb, "", wide.Under != rule.Allow) {
			return false
		}
	}
	return true
}
