package main

import (
	"github.com/spf13/cobra"

	"github.com/exeat/exeat/internal/admin"
	"github.com/exeat/exeat/internal/admin/view"
	"github.com/exeat/exeat/internal/approval"
)

func newApprovals() *cobra.Command {
	cmd := group("approvals", "See and answer the requests that wait for approval", newApprovalsList(), newApprovalsShow(),
		newAnswer("approve", "Let a request pass, once", "put `TEXT` into the audit log"),
		newAnswer("reject", "Refuse a request", "tell the sandbox `TEXT`, and put it into the audit log"))
	cmd.Example = "  exeat approvals list\n  exeat approvals show 5b598a4fb1ed5b2b\n  exeat approvals reject 5b598a4fb1ed5b2b --reason 'refund only order 7'"
	return cmd
}

func newApprovalsList() *cobra.Command {
	var c control
	return c.command(&cobra.Command{Use: "list", Short: "List the open approvals"}, func(cmd *cobra.Command, _ []string) error {
		list, err := c.Approvals(cmd.Context())
		return printList(c, list, err, view.Approvals)
	})
}

func newApprovalsShow() *cobra.Command {
	var c control
	var full bool
	cmd := c.command(&cobra.Command{Use: "show ID", Short: "Show the exact request, and what its task read before", Args: takes("the ID of an approval")}, func(cmd *cobra.Command, args []string) error {
		detail, err := c.Approval(cmd.Context(), args[0])
		return printOne(c, detail, err, func(d approval.Detail) string { return view.Approval(d, full) })
	})
	cmd.Flags().BoolVar(&full, "full", false, "print all of a long body, URL or header")
	return cmd
}

func newAnswer(verb, short, reason string) *cobra.Command {
	var c control
	var comment admin.Comment
	cmd := c.command(&cobra.Command{Use: verb + " ID", Short: short, Args: takes("the ID of an approval")}, func(cmd *cobra.Command, args []string) error {
		if err := comment.Check(); err != nil {
			return usageError{err}
		}
		summary, err := c.Answer(cmd.Context(), args[0], verb, comment)
		return printOne(c, summary, err, view.Answer)
	})
	cmd.Flags().StringVar(&comment.Reason, "reason", "", reason)
	return cmd
}
