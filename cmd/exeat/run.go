package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/internal/gateway"
)

func newRun() *cobra.Command {
	var o gateway.RunOptions
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a command whose only way out is the gateway",
		Long: `Run starts a command in namespaces of its own, without root. The command can
write the working directory and read the system's programs. It gets placeholders
in place of secrets, and reaches only what the policy and --allow name.

The exit status is the command's, or 125 if Exeat itself failed.`,
		Example: `  exeat run --allow example.com -- curl https://example.com/
  exeat run --allow 'GET,POST api.example.com/v1/**' --keep-home -- bash
  exeat run --policy policy.yaml --audit audit.jsonl -- \
      sh -c 'curl -H "Authorization: Bearer $TOKEN" https://api.example.com/v1/things'`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 || args[0] == "" {
				return errors.New("run needs a command, as in: exeat run --allow example.com -- curl https://example.com/")
			}
			return nil
		},
		RunE: action(func(_ *cobra.Command, args []string) error {
			o.Command = args
			result, err := gateway.Run(o)
			fmt.Fprint(os.Stderr, result.Report)
			if err != nil {
				return err
			}
			if result.Interrupt != nil {
				result.Interrupt()
			}
			return exit(result.Status)
		}),
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&o.Policy, "policy", "", "follow the policy in `FILE`")
	flags.StringArrayVar(&o.Read, "read", nil, "share `PATH` read-only; repeatable")
	flags.StringArrayVar(&o.Write, "write", nil, "share `PATH` writable; repeatable")
	flags.StringArrayVar(&o.Env, "env", nil, "pass a variable in, by `NAME`, as NAME=value or by a pattern; repeatable")
	flags.BoolVar(&o.KeepHome, "keep-home", false, "keep the sandbox's home for the next run in this directory")
	addAllow(cmd, &o.Allow)
	addGateway(cmd, &o.Options)
	addIdentity(cmd, &o.Identity, &o.TTL)
	withVariables(cmd)
	return cmd
}
