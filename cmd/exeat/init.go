package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/internal/gateway/core"
	"github.com/exeat/exeat/internal/mirror"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/tools/survey"
	"github.com/exeat/exeat/internal/trust"
)

func newInit() *cobra.Command {
	var o core.Options
	cmd := &cobra.Command{
		Use:   "init [FILE]",
		Short: "Write a first policy for the project in this directory",
		Long: `Init looks at the project's files and at which model APIs you have keys for, and writes
a commented policy: presets, the registries that the files name, and files of keys to
hide. It prints what it found. Whatever would send such a registry a secret, or open a
private address or a port, is only a comment. FILE is policy.yaml by default, or - for
standard output. Init never replaces a file. It marks the new file as trusted, so exeat
run uses policy.yaml without a flag.`,
		Example: "  exeat init && exeat run -- npm install",
		Args:    cobra.MaximumNArgs(1),
		RunE: action(func(_ *cobra.Command, args []string) error {
			return writeFirstPolicy(o, policyArgument(args))
		}),
	}
	addTrustState(cmd, &o)
	return cmd
}

// policyArgument returns the optional FILE argument of init and trust.
func policyArgument(args []string) string {
	if len(args) == 0 {
		return trust.DefaultPolicy
	}
	return args[0]
}

// writeFirstPolicy drafts a policy for the working directory, writes it to path and trusts it.
func writeFirstPolicy(o core.Options, path string) error {
	draft := survey.Survey(".", filepath.Dir(path), mirror.Finder("."))
	for _, finding := range draft.Findings {
		printNotice(finding)
	}
	policy := draft.Policy
	if path == "-" {
		_, err := fmt.Print(policy)
		return err
	}
	if err := createPolicyFile(path, policy); err != nil {
		return err
	}
	store, err := openTrust(o)
	if err == nil {
		err = store.TrustWritten(path, []byte(policy))
	}
	if err != nil {
		printNotice(fmt.Sprintf("%s is not trusted yet: %v", path, err))
	}
	flag := "--policy " + safetext.Quote(path) + " "
	if err == nil && path == trust.DefaultPolicy {
		flag = ""
	}
	_, err = fmt.Printf("Wrote %s. Read it, then try: exeat run %s-- COMMAND\n", path, flag)
	return err
}

func createPolicyFile(path, policy string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s already exists; name another file, or - to print the policy", path)
	}
	if err != nil {
		return err
	}
	_, err = file.WriteString(policy)
	return errors.Join(err, file.Close())
}
