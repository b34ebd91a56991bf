package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/internal/mirror"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/rules"
)

// A checked is what check found in one file.
type checked struct {
	File     string         `json:"file"`
	Valid    bool           `json:"valid"`
	Tests    int            `json:"tests"`
	Errors   rules.Problems `json:"errors"`
	Warnings rules.Problems `json:"warnings"`
}

func policyCommands() []*cobra.Command {
	return []*cobra.Command{newCheck(), newExplain(), newInit(), newPresets()}
}

func newCheck() *cobra.Command {
	config := task.Config{FindMirror: mirror.Finder(".")}
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "check FILE",
		Short:   "Check a policy, and run its tests",
		Long:    "Check reads no secret and sends nothing. Parameters that are not given get samples.\nThe exit status is 1 if the policy is invalid or a test fails.",
		Example: "  exeat check policy.yaml",
		Args:    takes("the FILE of a policy"),
		RunE: action(func(_ *cobra.Command, args []string) (err error) {
			c := check(args[0], config.Options())
			switch {
			case asJSON:
				err = printJSON(c)
			case c.Valid:
				printWarnings(c.Warnings)
				_, err = fmt.Printf("%s: valid; tests passed: %d\n", c.File, c.Tests)
			default:
				printWarnings(c.Warnings)
				printError(c.Errors)
			}
			if err == nil && !c.Valid {
				return exit(statusNo)
			}
			return err
		}),
	}
	addPublicNets(cmd, &config.PublicNets)
	withVariables(cmd)
	addParams(cmd, &config.Identity)
	addJSON(cmd, &asJSON)
	return cmd
}

func check(path string, options rules.Options) checked {
	c := checked{File: path, Errors: rules.Problems{}, Warnings: rules.Problems{}}
	var results []rules.TestResult
	file, err := rules.Load(path)
	if err == nil {
		c.Warnings = append(c.Warnings, file.Warnings()...)
		results, err = file.Test(options)
	}
	if err != nil && !errors.As(err, &c.Errors) {
		c.Errors = rules.Problems{{File: path, Message: err.Error()}}
	}
	if err == nil {
		c.Errors = append(c.Errors, file.Failures(results)...)
	}
	c.Tests, c.Valid = len(results), len(c.Errors) == 0
	return c
}

func printWarnings(warnings rules.Problems) {
	for _, w := range warnings {
		w.Message = "warning: " + w.Message
		fmt.Fprintln(os.Stderr, w)
	}
}
