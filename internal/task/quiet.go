package task

import (
	"net/http"
	"slices"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/grant/narrowest"
)

// isQuiet reports whether r is a read of a URL in [Config.Quiet] that no rule allows. A refusal for another reason,
// such as a secret in the request, is never quiet.
func (rec *recorder) isQuiet(r *audit.Record) bool {
	isPlainRefusal := r.Method == http.MethodGet && narrowest.LacksRule(r.Reason)
	return isPlainRefusal && slices.Contains(rec.quiet, "https://"+r.Host+r.Path)
}
