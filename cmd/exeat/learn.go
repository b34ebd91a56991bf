package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/internal/audit/show"
	"github.com/exeat/exeat/internal/mirror"
	"github.com/exeat/exeat/internal/tools/learn"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

func newLearn() *cobra.Command {
	config := learn.Config{Options: rules.Options{FindMirror: mirror.Finder("."), ReadBody: proxy.ReadBody}}
	var selection show.Selection
	cmd := &cobra.Command{
		Use:   "learn AUDIT_FILE...",
		Short: "Print a narrow policy for the requests in an audit log",
		Long: `Learn prints a policy that allows the requests which an audit log shows as forwarded,
such as those of exeat run --learn. It never allows a request that was refused. IDs in
paths become *, and each rule that allows a write is marked for review. A file may be
gzipped, and - is standard input.

The exit status is 1 if the log has no request to learn from. It is also 1 if the log has
damaged lines, and the policy is then made from the other lines.`,
		Example: `  exeat run --learn --audit seen.jsonl -- ./build.sh
  exeat learn seen.jsonl >policy.yaml
  exeat learn --policy policy.yaml --task job-7 audit.jsonl* >wider.yaml`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("learn takes the AUDIT_FILE of a run, as in: " +
					"exeat run --learn --audit seen.jsonl -- COMMAND; exeat learn seen.jsonl")
			}
			return nil
		},
		RunE: action(func(_ *cobra.Command, args []string) error {
			learner, err := learn.New(config)
			if err != nil {
				return err
			}
			readErr := selection.Each(args, learner.Add)
			if readErr != nil && !errors.As(readErr, new(show.DamagedError)) {
				return readErr
			}
			policy, err := learner.Policy()
			for _, note := range learner.Notes() {
				printNotice(note)
			}
			if err == nil {
				_, err = os.Stdout.Write(policy)
			}
			return errors.Join(err, readErr)
		}),
	}
	addPublicNets(cmd, &config.Options.PublicNets)
	bindVariables(cmd.Flags())
	flags := cmd.Flags()
	flags.StringVar(&config.Base, "policy", "", "start from the policy in `FILE`, and add only the rules that it lacks")
	flags.Func("param", "set a parameter of --policy, as `KEY=VALUE`; repeatable",
		keyValueFlag(&config.Options.Params))
	flags.BoolVar(&config.NoPresets, "no-presets", false,
		"write rules for exactly what was seen, even where a preset, which allows more, would fit")
	addSourceFilters(cmd, &selection)
	return cmd
}
