package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/exeat/exeat/test/golden"
)

// The command reference is generated from the help. "make docs" writes it again.
func TestTheCommandReferenceIsCurrent(t *testing.T) {
	commands := visibleCommands(newRoot())
	var page strings.Builder
	page.WriteString("# Commands and flags\n\n")
	page.WriteString("`make docs` generates this page from the text that `exeat --help` prints.\n\n")
	page.WriteString("| command | what it does |\n|---|---|\n")
	for _, cmd := range commands[1:] {
		anchor := strings.ReplaceAll(cmd.CommandPath(), " ", "-")
		fmt.Fprintf(&page, "| [`%s`](#%s) | %s |\n", cmd.CommandPath(), anchor, cmd.Short)
	}
	// Many commands share the same flags. Each is described under exeat run, or else where it first appears.
	describedAt := map[string]string{}
	newRun().LocalFlags().VisitAll(func(f *pflag.Flag) { describedAt[flagRow(f)] = "exeat run" })
	for _, cmd := range commands {
		writeCommand(&page, cmd)
		writeFlags(&page, cmd, describedAt)
	}
	golden.Check(t, "../../docs/reference/cli.md", page.String())
}

// visibleCommands returns cmd and its subcommands, in the order of the help's sections.
func visibleCommands(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	ungrouped := &cobra.Group{}
	for _, group := range append(cmd.Groups(), ungrouped) {
		for _, sub := range cmd.Commands() {
			if sub.GroupID == group.ID && !sub.Hidden {
				all = append(all, visibleCommands(sub)...)
			}
		}
	}
	return all
}

func writeCommand(page *strings.Builder, cmd *cobra.Command) {
	fmt.Fprintf(page, "\n## %s\n\n", cmd.CommandPath())
	text := cmd.UseLine() + "\n\n" + cmd.Short + "."
	if cmd.Long != "" {
		text = cmd.UseLine() + "\n\n" + cmd.Long
	}
	if cmd.Example != "" {
		text += "\n\nExamples:\n" + cmd.Example
	}
	fmt.Fprintf(page, "```text\n%s\n```\n", text)
}

// writeFlags writes a table of cmd's flags. For a flag that describedAt has with the same help,
// it only links to that command.
func writeFlags(page *strings.Builder, cmd *cobra.Command, describedAt map[string]string) {
	var rows, others []string
	sharedWith := map[string][]string{}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		row := flagRow(f)
		other := describedAt[row]
		if other == "" || other == cmd.CommandPath() {
			describedAt[row] = cmd.CommandPath()
			rows = append(rows, row)
			return
		}
		if sharedWith[other] == nil {
			others = append(others, other)
		}
		sharedWith[other] = append(sharedWith[other], "`--"+f.Name+"`")
	})
	if len(rows) > 0 {
		page.WriteString("\n| flag | variable | meaning |\n|---|---|---|\n" + strings.Join(rows, ""))
	}
	for _, other := range others {
		anchor := strings.ReplaceAll(other, " ", "-")
		fmt.Fprintf(page, "\nAs for [`%s`](#%s): %s.\n", other, anchor, strings.Join(sharedWith[other], ", "))
	}
}

func flagRow(f *pflag.Flag) string {
	argument, usage := pflag.UnquoteUsage(f)
	name := strings.TrimSpace("--" + f.Name + " " + argument)
	if f.Shorthand != "" {
		name = "-" + f.Shorthand + ", " + name
	}
	variable := ""
	for _, bound := range f.Annotations[variableAnnotation] {
		variable = "`" + bound + "`"
		usage = strings.TrimSuffix(usage, " ["+bound+"]")
	}
	if hasDefault := f.DefValue != "" && f.DefValue != "[]" && f.DefValue != "false"; hasDefault {
		usage += " (default " + f.DefValue + ")"
	}
	usage = strings.NewReplacer("*", `\*`, "$", `\$`).Replace(usage)
	return fmt.Sprintf("| `%s` | %s | %s |\n", name, variable, usage)
}
