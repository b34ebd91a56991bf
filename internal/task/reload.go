package task

import (
	"log/slog"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/rules"
)

// PrepareReload does all that can fail in giving the task the policy in file, and changes nothing.
// The function commit then puts the policy in force. It is nil if the policy is the same as the task's.
// The task keeps its grants.
func (t *Task) PrepareReload(
	file *rules.File, findMirror func(string) (rules.Mirror, error),
) (commit func(), err error) {
	options := t.config.Options()
	options.FindMirror = findMirror
	policy, recipe, err := file.BindWithRecipe(options)
	if err != nil || policy.Digest() == t.grants.current.Load().base.Digest() {
		return nil, err
	}
	if t.config.ExportedEnv != nil {
		if env := t.config.ExportedEnv(); env != nil {
			t.broker.Suggest(env.Placeholders, env.Canaries)
		}
	}
	commitBroker, err := t.broker.Prepare(policy)
	if err != nil {
		return nil, err
	}
	return func() {
		t.grants.mu.Lock()
		defer t.grants.mu.Unlock()
		bound := grantSet{base: policy, recipe: recipe, options: options, list: t.Grants()}.bind()
		t.lifecycleMu.Lock()
		defer t.lifecycleMu.Unlock()
		if t.IsStopped() {
			return
		}
		commitBroker()
		t.grants.current.Store(&bound.set)
		t.broker.Widen(bound.policy)
		t.ledger.SetPolicy(bound.policy)
		t.setOwnPolicy(bound.policy, bound.recipe)
		t.resetExpiry()
		// What was spent may have become part of a budget.
		if err := t.ledger.Flush(); err != nil {
			slog.Debug("cannot store the counters after a reload; the next charge does", "task", t.ID(), "error", err)
		}
		t.recorder.writeBestEffort(audit.Record{Kind: audit.Task, Operation: "reload"})
	}, nil
}
