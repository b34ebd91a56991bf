package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// This file makes it a usage error to give a flag twice where only one value would count.

// repeatableFuncs names the flags, made with FlagSet.Func, that collect their values.
// Every other flag that is not a list takes one value.
var repeatableFuncs = []string{
	"expect-closed", "expect-open", "inbound", "kind", "label", "localhost", "param", "public-net", "publish",
	"verdict",
}

// A singleValue is the value of a flag that takes only one. It notes a second value, and does not take it.
// Set does not return that as an error, because pflag would quote the value, which may hold a password.
type singleValue struct {
	pflag.Value
	isSet    bool
	repeated bool
}

func (v *singleValue) Set(text string) error {
	if !v.isSet {
		v.isSet = true
		return v.Value.Set(text)
	}
	// Saying twice that a switch is on loses nothing.
	on, err := strconv.ParseBool(text)
	if v.Type() != "bool" || err != nil || strconv.FormatBool(on) != v.String() {
		v.repeated = true
	}
	return nil
}

// watchRepeats wraps each flag of cmd and its subcommands that takes one value in a [singleValue].
func watchRepeats(cmd *cobra.Command) {
	watch := func(f *pflag.Flag) {
		_, isList := f.Value.(pflag.SliceValue)
		collects := f.Value.Type() == "func" && slices.Contains(repeatableFuncs, f.Name)
		if !isList && !collects {
			f.Value = &singleValue{Value: f.Value}
		}
	}
	cmd.Flags().VisitAll(watch)
	cmd.PersistentFlags().VisitAll(watch)
	for _, sub := range cmd.Commands() {
		watchRepeats(sub)
	}
}

// checkRepeats returns an error for each flag that takes one value and got several, on the command
// line or in the lines of its variable.
func checkRepeats(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		value, isSingle := f.Value.(*singleValue)
		if !isSingle || !value.repeated {
			return
		}
		problem := "--" + f.Name + " is given more than once, but takes one value; pass only the one that you mean"
		if variable := f.Annotations[filledAnnotation]; variable != nil {
			problem = fmt.Sprintf("%s has several lines, but --%s takes one value; keep only one", variable[0], f.Name)
		}
		if f.Name == "policy" {
			problem += ". Policies are not merged: put the services of both into one file"
		}
		errs = append(errs, errors.New(problem))
	})
	return errors.Join(errs...)
}
