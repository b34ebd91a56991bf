package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/internal/heap"
	"github.com/exeat/exeat/internal/mode/run"
	"github.com/exeat/exeat/internal/ports"
)

func newRun() *cobra.Command {
	var o run.Config
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a command in a sandbox whose only network path is the gateway",
		Long: `Run starts a command in its own Linux namespaces, and needs no root. The command can
write the working directory and read the system's programs. It gets placeholders
instead of secrets, and can reach only what the policy and --allow permit. At a terminal,
press Ctrl-] to allow something that was refused.

The exit status is the command's, or 125 if Exeat itself failed.`,
		Example: `  exeat run --allow example.com -- curl https://example.com/
  exeat run --profile codex --allow npm -- npx @openai/codex
  exeat run --learn --audit seen.jsonl -- ./build.sh
  exeat run --allow npm --publish 5173 --localhost 5432 -- npm run dev
  exeat run --allow 'GET,POST api.example.com/v1/**' --keep-home -- bash
  exeat run --policy policy.yaml --audit audit.jsonl -- \
      sh -c 'curl -H "Authorization: Bearer $TOKEN" https://api.example.com/v1/things'`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 || args[0] == "" {
				return errors.New("run needs a command, as in: " +
					"exeat run --allow example.com -- curl https://example.com/")
			}
			return nil
		},
		RunE: action(func(cmd *cobra.Command, args []string) error {
			o.Command = args
			return runSandboxed(cmd, o)
		}),
	}
	cmd.Flags().StringVar(&o.Profile, "profile", "",
		"give the command your settings and its history by the profile `NAME`: claude, codex, gemini, "+
			"the path of a file, or none")
	addRunFlags(cmd, &o)
	return cmd
}

// addRunFlags adds the flags that run shares with the commands for agents.
func addRunFlags(cmd *cobra.Command, o *run.Config) {
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&o.Policy, "policy", "",
		"enforce the policy in `FILE` (default ./policy.yaml, if you have trusted it)")
	flags.StringArrayVar(&o.Read, "read", nil, "let the command read `PATH`; repeatable")
	flags.StringArrayVar(&o.Write, "write", nil, "let the command read and write `PATH`; repeatable")
	flags.StringArrayVar(&o.Hide, "hide", nil,
		"hide `PATH`, which is in a shared directory, from the command; repeatable")
	flags.StringArrayVar(&o.Devices, "device", nil,
		"let the command use the device file at `PATH`, such as a GPU's; repeatable")
	flags.BoolVar(&o.Clipboard, "clipboard", false, "let the command write the terminal's clipboard")
	flags.StringArrayVar(&o.Env, "env", nil,
		"pass an environment variable to the command, as `NAME`, NAME=value or a pattern such as 'LC_*'; repeatable")
	flags.BoolVar(&o.KeepHome, "keep-home", false,
		"keep the sandbox's home directory for the next run in this working directory")
	flags.Func("publish",
		"forward `PORT`, or OUTSIDE:INSIDE, from this machine's loopback into the sandbox; "+
			"takes ranges such as 3000-3010; repeatable",
		portsFlag(&o.Publish, ports.ParsePublish))
	flags.Func("localhost",
		"let the command reach `PORT`, or a range such as 3000-3010, on this machine's loopback; repeatable",
		portsFlag(&o.Localhost, ports.ParseLocalhost))
	addTerminal(flags, &o.Terminal)
	addAllow(cmd, &o.Allow)
	addGateway(cmd, &o.Options)
	addIdentity(cmd, &o.Identity, &o.TTL)
	bindVariables(flags)
	// This flag has no variable, which someone could leave set by mistake.
	flags.BoolVar(&o.Learn, "learn", false,
		"allow requests to public hosts that no rule allows, and record them for exeat learn; "+
			"use it only for work that you trust")
	flags.StringArrayVar(&o.ExposedSecrets, "read-secret", nil,
		"let the command read `PATH` although it is a known credential file, such as an SSH key; repeatable")
}

// runSandboxed runs the command, prints the summary, and returns the command's exit status.
func runSandboxed(cmd *cobra.Command, o run.Config) error {
	o.IsKeepHomeSet = cmd.Flags().Changed("keep-home")
	heap.Tune()
	stderr := diagnosticOutput()
	o.Notify = func(notice string) { fmt.Fprintln(stderr, "exeat:", notice) }
	result, err := run.Run(o)
	fmt.Fprint(os.Stderr, result.Report)
	if err != nil {
		return err
	}
	if result.Interrupt != nil {
		result.Interrupt()
	}
	return exitStatus(result.Status)
}

// portsFlag returns the function that adds each value of a flag for ports to a list.
func portsFlag[T any](into *[]T, parse func(string) ([]T, error)) func(string) error {
	return func(text string) error {
		some, err := parse(text)
		*into = append(*into, some...)
		return err
	}
}
