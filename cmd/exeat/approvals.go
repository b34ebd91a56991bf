package main

import (
	"github.com/spf13/cobra"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/admin/view"
	"github.com/exeat/exeat/internal/approval"
)

func newApprovals() *cobra.Command {
	cmd := newParent("approvals", "List and answer the requests that wait for approval",
		newApprovalsList(),
		newApprovalsShow(),
		newApprovalsAnswer("approve", "Let a waiting request pass, once", "put `TEXT` into the audit log"),
		newApprovalsAnswer("reject", "Refuse a waiting request",
			"tell the sandbox `TEXT`, and put it into the audit log"),
	)
	cmd.Long = "The start of an ID is enough, if only one open approval has it."
	cmd.Example = `  exeat approvals list
  exeat approvals show 5b598a4fb1ed5b2b
  exeat approvals reject 5b59 --reason 'refund only order 7'`
	return cmd
}

func newApprovalsList() *cobra.Command {
	var c clientFlags
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the open approvals",
		Args:  cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			list, err := c.Approvals(cmd.Context())
			return printList(c.asJSON, list, err, view.Approvals)
		}),
	}
	c.addTo(cmd)
	return cmd
}

func newApprovalsShow() *cobra.Command {
	var c clientFlags
	var full bool
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show the exact request, and what its task read before sending it",
		Args:  oneArgument("the ID of an approval"),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			id, err := c.approvalID(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			detail, err := c.Approval(cmd.Context(), id)
			return printResult(c.asJSON, detail, err, func(d approval.Detail) string { return view.Approval(d, full) })
		}),
	}
	c.addTo(cmd)
	cmd.Flags().BoolVar(&full, "full", false, "print all of a long body, URL or header")
	return cmd
}

// newApprovalsAnswer returns the command approve or reject.
func newApprovalsAnswer(verb, short, reasonUsage string) *cobra.Command {
	var c clientFlags
	var comment api.Comment
	cmd := &cobra.Command{
		Use:   verb + " ID",
		Short: short,
		Args:  oneArgument("the ID of an approval"),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			if err := comment.Check(); err != nil {
				return usageError{err}
			}
			id, err := c.approvalID(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			summary, err := c.Decide(cmd.Context(), id, verb, comment)
			return printResult(c.asJSON, summary, err, view.Decision)
		}),
	}
	c.addTo(cmd)
	cmd.Flags().StringVar(&comment.Reason, "reason", "", reasonUsage)
	return cmd
}
