package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/exeat/exeat/internal/dotenv"
	"github.com/exeat/exeat/internal/gateway/core"
	"github.com/exeat/exeat/internal/keyfile"
	"github.com/exeat/exeat/internal/profile"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/statefile"
	"github.com/exeat/exeat/internal/trust"
	"github.com/exeat/exeat/rules"
)

// maxShownText bounds each name or line of a file that is shown during a review.
const maxShownText = 4096

func newTrust() *cobra.Command {
	var o core.Options
	var yes bool
	cmd := &cobra.Command{
		Use:   "trust [FILE]",
		Short: "Review a policy, and allow gateways to use it",
		Long: `Trust shows how FILE, policy.yaml by default, differs from the content that you last
trusted, and asks whether to trust it. A gateway refuses a policy that a sandbox could
have changed until you have done that. With no --policy, exeat run uses ./policy.yaml
only if it is trusted.

FILE may also be a profile, an agent's settings, or a file from which a policy takes a
field. The values in the last two are not shown.

The exit status is 1 unless the file is trusted afterwards.`,
		Example: `  exeat trust && exeat run -- npm install
  exeat trust --yes ci/policy.yaml`,
		Args: cobra.MaximumNArgs(1),
		RunE: action(func(_ *cobra.Command, args []string) error {
			store, err := openTrust(o)
			if err != nil {
				return err
			}
			return reviewAndTrust(store, policyArgument(args), yes)
		}),
	}
	addTrustState(cmd, &o)
	// This flag has no variable, which someone could leave set by mistake.
	cmd.Flags().BoolVar(&yes, "yes", false, "trust the file without asking, for use in scripts")
	return cmd
}

func addTrustDir(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "trust-dir", "",
		"keep the record of trusted policies, and of what sandboxes could write, in `DIR` "+
			"(default trust in the state directory)")
}

// addTrustState adds --state and --trust-dir to init and trust. Unlike addState, it never defaults
// to the service's state directory: root must leave no file there that the service cannot read.
func addTrustState(cmd *cobra.Command, o *core.Options) {
	cmd.Flags().StringVar(&o.State, "state", "",
		"trust the file for the gateways whose state is in `DIR` (default $XDG_STATE_HOME/exeat)")
	addTrustDir(cmd, &o.TrustDir)
	bindVariables(cmd.Flags())
}

// openTrust returns the record of trusted policies that the flags name.
func openTrust(o core.Options) (_ trust.Store, err error) {
	if o.TrustDir != "" {
		return o.TrustStore(), nil
	}
	if o.State == "" {
		o.State, err = core.DefaultState()
		if err != nil {
			return trust.Store{}, err
		}
	}
	if uid, _, isForeign := statefile.ForeignOwner(o.State); isForeign {
		return trust.Store{}, fmt.Errorf("%s belongs to user %d; run this as that user", o.State, uid)
	}
	return o.TrustStore(), nil
}

// reviewAndTrust shows the file, asks unless yes is set, and records it as trusted.
func reviewAndTrust(store trust.Store, path string, yes bool) error {
	review, err := store.Review(path)
	if err != nil {
		return errors.New(safetext.Text(err.Error(), maxShownText))
	}
	name := safetext.Text(path, maxShownText)
	if review.IsTrusted {
		_, err := fmt.Printf("%s is trusted already.\n", name)
		return err
	}
	text, err := describeReview(review, path)
	if err != nil {
		return err
	}
	if review.IsChanged {
		text = fmt.Sprintf("A sandbox could have changed %s.\n%s", name, text)
	}
	// What could not be shown is not trusted.
	if _, err := fmt.Print(text); err != nil {
		return err
	}
	if !yes {
		if err := confirmTrust(name, strings.Count(text, "\n")); err != nil {
			return err
		}
	}
	if err := store.Trust(review); err != nil {
		return err
	}
	_, err = fmt.Printf("Trusted %s.\n", name)
	return err
}

// describeReview returns what the user must read, in a form that is safe for a terminal.
// It fails if the file is not a valid policy.
func describeReview(review *trust.Review, path string) (string, error) {
	name := safetext.Text(path, maxShownText)
	if review.Kind == trust.Secrets {
		text := fmt.Sprintf("%s holds secrets, which are not shown. Check in an editor that they are yours.\n", name)
		// A file that is not in dotenv format has no names to list.
		variables, _ := dotenv.Names(dotenv.Decode(review.Content))
		for _, variable := range variables {
			text += "  " + safetext.Text(variable, maxShownText) + "=...\n"
		}
		return text, nil
	}
	var commands []string
	if profile.Resembles(review.Content) {
		if _, err := profile.Parse(path, review.Content); err != nil {
			return "", errors.Join(err, fmt.Errorf("%s is not a valid profile; correct it first", name))
		}
	} else if policy, err := rules.Parse(path, review.Content); err == nil {
		commands = policy.Commands()
	} else {
		// The problems would quote the file.
		if keyfile.MayHoldKeys(filepath.Base(path)) {
			return "", fmt.Errorf("%s is not a policy, and no gateway has asked for a review of it", name)
		}
		for line := range strings.Lines(err.Error()) {
			fmt.Fprintln(os.Stderr, safetext.Text(strings.TrimSuffix(line, "\n"), maxShownText))
		}
		return "", fmt.Errorf("%s is not a valid policy; correct it first", name)
	}
	text := fmt.Sprintf("All of %s:\n%s", name, review.Text())
	if review.HasDiff() {
		text = fmt.Sprintf("The changes to %s since you trusted it:\n%s", name, review.Text())
	}
	// These come last, next to the question, and also if they have not changed.
	for _, command := range commands {
		text += "It runs a program outside the sandbox, as you: " + command + "\n"
	}
	return text, nil
}

// confirmTrust asks the user. It says how many lines were shown, since a sandbox could have
// added blank lines to push a rule off the screen.
func confirmTrust(name string, lines int) error {
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stdout.Fd())) {
		return fmt.Errorf("%s is not trusted yet; run this at a terminal, or pass --yes once you have read it", name)
	}
	discardTypedInput()
	fmt.Printf("Trust %s, as in the %d lines above? [y/N] ", name, lines)
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	answer = strings.ToLower(strings.TrimSpace(answer))
	if answer != "y" && answer != "yes" {
		return fmt.Errorf("%s is not trusted", name)
	}
	return nil
}
