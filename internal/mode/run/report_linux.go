package run

import (
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/term"

	"github.com/exeat/exeat/internal/linux/sandbox"
	"github.com/exeat/exeat/internal/sandboxenv"
	"github.com/exeat/exeat/internal/summary"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/rules"
)

// describeCommand tells the task what it runs, and has it report what the command does to the returned activity.
func (r *runner) describeCommand(config *task.Config) *summary.Activity {
	// The task masks its own secrets, but does not know the gateway's.
	secrets := r.gatewaySecretDetector()
	config.Command = slices.Clone(r.Command)
	for i, word := range config.Command {
		if secrets.foundIn(word) {
			config.Command[i] = "XXXXXXXX"
		}
	}
	config.Directory, _ = os.Getwd() // The sandbox has been laid out, which fails without one.
	activity := &summary.Activity{Policy: func() *rules.Policy { return r.task.Policy() }}
	config.Activity = activity
	return activity
}

// report says what the task that started with config did, what it was refused, and how to allow that. status is
// the command's.
func (r *runner) report(refused *summary.Summary, activity *summary.Activity, config task.Config, status int) string {
	policy := r.task.Policy()
	// The suggested rules must work without --learn.
	config.Learn = false
	refused.Bounds = policy.Bounds()
	refused.Program = r.Command[0]
	refused.PolicyPath = r.Policy
	refused.JavaStore = filepath.Join(sandbox.FilesDir, sandboxenv.JavaFile)
	grants := r.task.Grants()
	if len(grants) > 0 {
		refused.ForgetAllowed(policy)
	}
	report := refused.Text(r.policy, config.Options(), r.AuditPath())
	if (report != "" || status != 0) && !r.Learn {
		report += summary.AgentAdvice(r.Command[0], policy)
	}
	report += refused.Hints(policy)
	if r.Learn {
		report += refused.LearningReport(r.task.ID(), r.Policy, r.AuditPath())
	}
	keepQuiet := report == "" && !term.IsTerminal(int(os.Stderr.Fd()))
	return r.task.Redact(activity.Text(grants, keepQuiet)) + report
}
