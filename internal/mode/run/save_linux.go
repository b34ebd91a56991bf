package run

import (
	"path/filepath"

	"github.com/exeat/exeat/internal/policyedit"
	"github.com/exeat/exeat/internal/trust"
)

// saveRule adds a granted rule to the run's policy file, and returns the file's path. A run that has no policy
// gets ./policy.yaml. The result is trusted, so the next run uses it without a review.
func (r *runner) saveRule(rule string) (string, error) {
	edit := trust.Edit{Path: r.Policy, IsNamed: r.Policy != ""}
	if !edit.IsNamed {
		edit.Path = trust.DefaultPolicy
	}
	edit.Change = func(content []byte) ([]byte, error) { return policyedit.AddRule(edit.Path, content, rule) }
	if err := r.TrustStore().Edit(edit); err != nil {
		return "", err
	}
	return filepath.Abs(edit.Path)
}
