package manager

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/approval"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/rules"
)

// MaxTaskErrors bounds how many tasks an error names, so that a fault that a thousand share stays readable.
const MaxTaskErrors = 5

// A reloadPlan is a reload that has been checked, and can no longer fail.
type reloadPlan struct {
	next *snapshot
	// autoPolicy is the new default policy, if the gateway starts tasks by itself.
	autoPolicy *autoPolicy
	// commits each give one task its changed policy.
	commits []func()
	// orphans are the tasks whose policy has been removed.
	orphans []*task.Task
}

// Reload reads the policies and the access file again, and applies them to the running tasks. Nothing
// changes unless every file is good, and every running task can take its new policy.
func (l *Launcher) Reload(by string, c Coordinator) (api.Reloaded, error) {
	l.Policies.reloading.Lock()
	defer l.Policies.reloading.Unlock()
	record := audit.Record{Kind: audit.Admin, Operation: "reload", By: by}
	plan, err := l.planReload(c)
	if err != nil {
		record.Verdict = rules.Deny.String()
		record.Message = strings.ReplaceAll(err.Error(), "\n", "; ")
		l.Record(record)
		slog.Info("reload refused; the audit log has the cause", "by", by)
		return api.Reloaded{}, fmt.Errorf("nothing was reloaded, and the old policies stay in force:\n%w", err)
	}
	l.Record(record)

	withdrawn := l.Tasks.Access().Withdrawn(plan.next.access)
	l.Policies.current.Store(plan.next)
	l.Tasks.SetAccess(plan.next.access)
	l.rejectApprovalsBy(withdrawn, by)
	reloaded := api.Reloaded{Policies: l.Policies.Names(), Changed: len(plan.commits), Warnings: plan.next.warnings}
	for _, t := range plan.orphans {
		if c.RunsElsewhere(t) {
			t.Stop(task.ErrSuspended)
		} else {
			reloaded.Ended++
			t.Stop(ErrPolicyRemoved)
		}
	}
	c.PoliciesReloaded()
	for _, commit := range plan.commits {
		commit()
	}
	if plan.autoPolicy != nil {
		reloaded.Warnings = append(reloaded.Warnings, l.openSidecarSigning()...)
		if err := l.writeAutoEnv(plan.autoPolicy); err != nil {
			warning := "warning: the export for --default-policy is out of date: " + err.Error()
			reloaded.Warnings = append(reloaded.Warnings, warning)
		}
	}
	slog.Info("policies reloaded", "by", by, "changed", reloaded.Changed, "ended", reloaded.Ended)
	return reloaded, nil
}

func (l *Launcher) planReload(c Coordinator) (*reloadPlan, error) {
	next, err := l.Policies.read(l.AutoTask.Policy)
	if err != nil {
		return nil, err
	}
	plan := &reloadPlan{next: next}
	if l.AutoTask.Policy != "" {
		// This comes first, since the running tasks take these values.
		plan.autoPolicy, err = l.generateAutoEnv(next)
		if err != nil {
			return nil, err
		}
	}
	var errs []error
	for _, t := range l.Tasks.Tasks() {
		if c.IsDisabled(t) {
			continue
		}
		file := next.files[t.Info().Policy]
		if file == nil {
			plan.orphans = append(plan.orphans, t)
			continue
		}
		commit, err := t.PrepareReload(file, next.findMirror)
		if commit != nil {
			plan.commits = append(plan.commits, commit)
		}
		// A task that has ended meanwhile needs no policy.
		if err != nil && !t.IsStopped() {
			errs = append(errs, fmt.Errorf("the running task %s cannot take its new policy: %w", t.ID(), err))
		}
		if len(errs) == MaxTaskErrors {
			break
		}
	}
	return plan, errors.Join(errs...)
}

// rejectApprovalsBy rejects each open approval that one of the named people has approved, so that the
// vote of a stolen token does not outlast the token.
func (l *Launcher) rejectApprovalsBy(names []string, by string) {
	const comment = "an approver's token was withdrawn; send the request again"
	isWithdrawn := func(name string) bool { return slices.Contains(names, name) }
	for _, t := range l.Tasks.Tasks() {
		for _, open := range t.Approvals().List() {
			if !slices.ContainsFunc(open.Approvers, isWithdrawn) {
				continue
			}
			_, err := t.Approvals().Reject(open.ID, approval.Approver{Name: by}, comment)
			isClosed := errors.Is(err, approval.ErrUnknown) || errors.Is(err, approval.ErrDecided)
			if err != nil && !isClosed {
				slog.Warn("cannot reject an approval that a withdrawn token has approved",
					"task", t.ID(), "approval", open.ID, "error", err)
			}
		}
	}
}
