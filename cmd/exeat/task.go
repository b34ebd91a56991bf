package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/internal/admin"
	"github.com/exeat/exeat/internal/export"
)

func newTask() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "task",
		Short: "Start, list and end tasks",
		Long:  "These commands reach every exeat serve and exeat run that shares the state directory.",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return errors.New("task needs one of start, list and end") },
	}
	cmd.AddCommand(newTaskStart(), newTaskList(), newTaskEnd())
	return cmd
}

func newTaskStart() *cobra.Command {
	var client admin.Client
	var request admin.StartRequest
	var dir string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "start [flags]",
		Short: "Start a task at a serving gateway, and print its sandbox's variables",
		Example: `  env $(exeat task start --agent builder --ttl 1h) make
  exeat task start --policy deploy --param repo=acme/site --export ./for-sandbox --json`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			if err := request.Check(); err != nil {
				return usageError{err}
			}
			if dir != "" {
				request.Export, _ = filepath.Abs(dir)
			}
			started, err := client.Start(cmd.Context(), request)
			if err != nil {
				return err
			}
			if dir != "" {
				if err = export.WriteFiles(dir, started.Files); err == nil {
					started.Env, err = export.Write(dir, started.Trust, started.Env)
				}
				if err != nil {
					return errors.Join(err, client.End(cmd.Context(), started.ID))
				}
			}
			for _, notice := range started.Notices {
				printNotice(notice)
			}
			if asJSON {
				return printJSON(struct {
					ID  string            `json:"id"`
					Env map[string]string `json:"env"`
				}{started.ID, started.Env})
			}
			_, err = fmt.Print(export.Lines(started.Env))
			return err
		}),
	}
	addState(cmd, &client.State)
	addIdentity(cmd, &request.Identity, &request.TTL)
	// The rest have no variable: beside a gateway, those are the gateway's.
	withVariables(cmd)
	cmd.Flags().StringVar(&request.Policy, "policy", "", "the `NAME` of the policy: its file's, without the extension; needed if there are several")
	cmd.Flags().StringVar(&dir, "export", "", "write ca.pem, bundle.pem and env into `DIR`")
	addJSON(cmd, &asJSON)
	return cmd
}

func newTaskList() *cobra.Command {
	var client admin.Client
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the running tasks",
		Args:  cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			tasks, err := client.Tasks(cmd.Context())
			if asJSON {
				return errors.Join(printJSON(tasks), err)
			}
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "ID\tPOLICY\tAGENT\tUSER\tAGE\tLEFT")
			for _, t := range tasks {
				left := "-"
				if !t.Expires.IsZero() {
					left = time.Until(t.Expires).Round(time.Second).String()
				}
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", t.ID, cmp.Or(t.Policy, "-"), cmp.Or(t.Agent, "-"), cmp.Or(t.User, "-"), time.Since(t.Started).Round(time.Second), left)
			}
			return errors.Join(table.Flush(), err)
		}),
	}
	addState(cmd, &client.State)
	withVariables(cmd)
	addJSON(cmd, &asJSON)
	return cmd
}

func newTaskEnd() *cobra.Command {
	var client admin.Client
	cmd := &cobra.Command{
		Use:   "end ID",
		Short: "End a task: close its streams and revoke its leases",
		Args:  takes("the ID of a task"),
		RunE:  action(func(cmd *cobra.Command, args []string) error { return client.End(cmd.Context(), args[0]) }),
	}
	addState(cmd, &client.State)
	withVariables(cmd)
	return cmd
}
