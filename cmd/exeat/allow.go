package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/client"
	"github.com/exeat/exeat/internal/admin/view"
)

// allowFlags holds the flags of exeat allow.
type allowFlags struct {
	clientFlags
	task, decline string
	save          bool
}

func newAllow() *cobra.Command {
	var f allowFlags
	cmd := &cobra.Command{
		Use:   "allow [RULE]",
		Short: "Add a rule to a running task, or list the refusals that one would lift",
		Long: `Allow adds RULE, written as for --allow, to a task until that ends. It applies at once.
It never overrides a deny, an ask, a flow, a limit or a parent's policy, and never opens
a private address. Without RULE, it lists the task's refusals and the rule for each.

The task is the only one that is running, or else the exeat run in this directory.`,
		Example: `  exeat allow
  exeat allow docs.example.com
  exeat allow 'POST api.example.com/v1/search' --save
  exeat allow pypi --task 3f2a`,
		RunE: action(func(cmd *cobra.Command, args []string) error { return f.run(cmd.Context(), args) }),
	}
	f.addTo(cmd)
	// These flags have no variables, which someone could leave set by mistake.
	flags := cmd.Flags()
	flags.StringVar(&f.task, "task", "", "act on the task whose id is, or starts with, `ID`")
	flags.BoolVar(&f.save, "save", false,
		"also add the rule to the policy file of the exeat run, or to a new ./policy.yaml in its directory")
	flags.StringVar(&f.decline, "decline", "",
		"stop listing the refusal whose id is, or starts with, `ID`")
	return cmd
}

func (f *allowFlags) run(ctx context.Context, args []string) error {
	request := client.GrantRequest{Rule: strings.Join(args, " "), Save: f.save}
	if err := f.checkUsage(request, len(args) > 0); err != nil {
		return usageError{err}
	}
	taskID, err := f.chooseTask(ctx, f.task)
	if err != nil {
		return err
	}
	if len(args) > 0 {
		granted, err := f.Grant(ctx, taskID, request)
		return printResult(f.asJSON, granted, err, view.Granted)
	}
	if f.decline != "" {
		return f.declineRefusal(ctx, taskID)
	}
	queue, err := f.Refusals(ctx, taskID)
	return printResult(f.asJSON, queue, err, func(q client.RefusalQueue) string { return view.Refusals(taskID, q) })
}

func (f *allowFlags) checkUsage(request client.GrantRequest, hasRule bool) error {
	switch {
	case hasRule && f.decline != "":
		return errors.New("allow takes a rule or --decline, but not both")
	case hasRule:
		return request.Check()
	case f.save:
		return errors.New("--save needs a rule, as in: exeat allow docs.example.com --save")
	}
	return nil
}

func (f *allowFlags) declineRefusal(ctx context.Context, taskID string) error {
	queue, err := f.Refusals(ctx, taskID)
	if err != nil {
		return err
	}
	id, err := completeID(f.decline, queue.Refusals, func(r client.Refusal) string { return r.ID })
	if err != nil {
		return err
	}
	if err := f.Decline(ctx, taskID, id); err != nil || !f.asJSON {
		return err
	}
	return printJSON(map[string]string{"id": id})
}
