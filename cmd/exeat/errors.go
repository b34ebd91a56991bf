package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/rules"
)

// These are the exit statuses. The command run exits with the status of the command that it
// confines, or with statusRunFailed.
const (
	statusFailed    = 1
	statusUsage     = 2
	statusRunFailed = 125
)

// An exitStatus is an error that ends the program with that status, and prints nothing.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// A usageError is a mistake in the command line.
type usageError struct{ error }

// A commandError is the failure of a command whose command line was correct.
type commandError struct{ error }

// A runFunc is the body of a command.
type runFunc = func(cmd *cobra.Command, args []string) error

// action wraps the body of a command, so that its errors can be told from the usage errors
// that cobra returns for arguments and flags.
func action(run runFunc) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		err := run(cmd, args)
		if err == nil || errors.As(err, new(exitStatus)) || errors.As(err, new(usageError)) {
			return err
		}
		return commandError{err}
	}
}

// reportError prints the error with which cmd has ended, if any, and returns the exit status.
func reportError(cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	status := statusFailed
	if failed, ok := errors.AsType[commandError](err); ok {
		printError(failed.error)
	} else {
		status = statusUsage
		printError(err)
		fmt.Fprintf(os.Stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	}
	if cmd.Name() == "run" || isAgent(cmd) {
		return statusRunFailed
	}
	return status
}

// printError prints each of the errors that err joins on a line of its own. The problems of
// a policy get no prefix, so that an editor can jump to their file and line.
func printError(err error) {
	if parts := joinedErrors(err); parts != nil {
		for _, part := range parts {
			printError(part)
		}
		return
	}
	if errors.As(err, new(rules.Problems)) {
		fmt.Fprintln(os.Stderr, err)
		return
	}
	fmt.Fprintln(os.Stderr, "exeat:", err)
}

// joinedErrors returns the parts of an error that [errors.Join] made, and nil for any other.
func joinedErrors(err error) []error {
	joined, ok := err.(interface{ Unwrap() []error })
	// An error from fmt.Errorf with two %w also has parts, but adds words of its own.
	if !ok || errors.Join(joined.Unwrap()...).Error() != err.Error() {
		return nil
	}
	return joined.Unwrap()
}
