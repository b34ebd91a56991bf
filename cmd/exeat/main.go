// Exeat is an egress firewall and credential broker: a sandbox's only way to the
// network. Run exeat help for its commands.
//
// This package holds the flags, the help and the printing of results. Each file has one
// command or one group of commands, and a function newNAME that builds it.
package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	_ "github.com/exeat/exeat/internal/linux/sandbox/early" // A sandbox's PID 1 never gets to main.
)

func main() {
	discardLibraryLogs()
	root := newRoot()
	root.SetArgs(markAgentArguments(root, os.Args[1:]))
	cmd, err := root.ExecuteC()
	os.Exit(reportError(cmd, err))
}

func newRoot() *cobra.Command {
	var logging diagnostics
	root := &cobra.Command{
		Use:   "exeat",
		Short: "An egress firewall and credential broker for sandboxes",
		Long: `Exeat checks every DNS query, connection and request of a sandbox against a policy,
adds credentials to the requests that it allows, and records what happened.
The sandbox never holds a secret.

A flag that shows an environment variable in brackets can also be set by that variable.
A flag takes one value, unless its help says that it is repeatable. The variable of a
repeatable flag takes one value on each line.`,
		Example: `  exeat demo
  exeat claude --allow npm --allow github
  exeat run --allow example.com -- curl https://example.com/
  exeat init && exeat run -- ./agent
  exeat explain --policy policy.yaml DELETE https://api.example.com/v1/things/7`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := applyVariables(cmd.Flags()); err != nil {
				return err
			}
			if err := checkRepeats(cmd.Flags()); err != nil {
				return err
			}
			if err := logging.install(diagnosticOutput()); err != nil {
				return err
			}
			recoverKilledRuns(cmd.Flags())
			return nil
		},
	}
	root.SetVersionTemplate("exeat {{.Version}}\n")
	logging.addFlags(root.PersistentFlags())
	addHelpSection(root, "Confine",
		newRun(), newClaude(), newCodex(), newGemini(), newServe(), newFirewall(), newDemo())
	addHelpSection(root, "Write a policy",
		newCheck(), newExplain(), newInit(), newTrust(), newLearn(), newPresets(), newSchema())
	addHelpSection(root, "Operate",
		newDashboard(), newTask(), newAllow(), newApprovals(), newStatus(), newReload(), newKill(), newResume(),
		newToken(), newLogout(), newCA())
	addHelpSection(root, "Get evidence", newVerify(), newAudit())
	root.AddCommand(newVersion())
	watchRepeats(root)
	return root
}

// addHelpSection adds commands that the help lists together under a title.
func addHelpSection(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// newParent returns a command that only holds subcommands, and names them if it is run by itself.
func newParent(name, short string, subcommands ...*cobra.Command) *cobra.Command {
	var names []string
	for _, sub := range subcommands {
		names = append(names, sub.Name())
	}
	last := len(names) - 1
	cmd := &cobra.Command{
		Use:   name,
		Short: short,
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return fmt.Errorf("%s needs one of %s and %s", name, strings.Join(names[:last], ", "), names[last])
		},
	}
	cmd.AddCommand(subcommands...)
	return cmd
}

// oneArgument requires exactly one argument. Its error gives the description.
func oneArgument(description string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("%s takes %s", cmd.Name(), description)
		}
		return nil
	}
}
