package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// This file lets environment variables stand in for flags.

const (
	// variableAnnotation names the variable that can set a flag.
	variableAnnotation = "variable"
	// filledAnnotation names the variable from which a flag has got its value.
	filledAnnotation = "filled"
)

// bindVariables gives each flag that has been defined so far the variable EXEAT_NAME.
// Flags that are defined afterwards have none.
func bindVariables(flags *pflag.FlagSet) {
	flags.VisitAll(func(f *pflag.Flag) {
		name := "EXEAT_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		f.Usage += " [" + name + "]"
		f.Annotations = map[string][]string{variableAnnotation: {name}}
	})
}

// applyVariables sets the flags that are not on the command line from their variables.
func applyVariables(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			errs = append(errs, checkNotEmpty(f))
			return
		}
		for _, name := range f.Annotations[variableAnnotation] {
			errs = append(errs, setFromVariable(flags, f, name))
		}
	})
	return errors.Join(errs...)
}

// nameFlags take the name of a file or of something else, and so cannot be empty.
var nameFlags = []string{
	"policy", "audit", "state", "trust-dir", "export", "vault-secret-file", "access", "server", "token-file", "netns",
	"interface", "default-policy", "profile",
}

// checkNotEmpty refuses an empty name, which most likely comes from a shell variable that was not set.
func checkNotEmpty(f *pflag.Flag) error {
	value := f.Value.String()
	if slices.Contains(nameFlags, f.Name) && (value == "" || value == "-") {
		return fmt.Errorf("--%s cannot be %q; name a file or directory, or leave the flag out", f.Name, value)
	}
	return nil
}

// setFromVariable gives the flag one value for each line of the variable.
func setFromVariable(flags *pflag.FlagSet, f *pflag.Flag, variable string) error {
	var errs []error
	for line := range strings.Lines(os.Getenv(variable)) {
		value := strings.TrimSpace(line)
		if value == "" {
			continue
		}
		f.Annotations[filledAnnotation] = []string{variable}
		err := flags.Set(f.Name, value)
		switch {
		case err == nil:
		case f.Value.Type() == "bool":
			errs = append(errs, fmt.Errorf("%s: write true or false", variable))
		default:
			errs = append(errs, fmt.Errorf("%s: %w", variable, err))
		}
	}
	return errors.Join(errs...)
}

// firstOnCommandLine returns the first of the named flags that the user has typed, or "".
// A flag that was set by its variable does not count, since that may be meant for another command.
func firstOnCommandLine(flags *pflag.FlagSet, names ...string) string {
	for _, name := range names {
		if f := flags.Lookup(name); f.Changed && f.Annotations[filledAnnotation] == nil {
			return name
		}
	}
	return ""
}
