package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/exeat/exeat/internal/mode/run"
	"github.com/exeat/exeat/internal/profile"
)

func newClaude() *cobra.Command { return newAgent("claude", "Claude Code", "--continue") }
func newCodex() *cobra.Command  { return newAgent("codex", "Codex", "resume --last") }
func newGemini() *cobra.Command { return newAgent("gemini", "Gemini CLI", "--resume") }

// newAgent returns the command that runs an agent with its built-in profile.
func newAgent(name, title, resume string) *cobra.Command {
	o := run.Config{Profile: name}
	cmd := &cobra.Command{
		Use:   name + " [flags] [--] [ARGUMENT...]",
		Short: "Run " + title + " in a sandbox, with your settings and this project's history",
		Long: fmt.Sprintf(`This is short for: exeat run --profile %[1]s -- %[1]s ARGUMENT...

%[2]s can reach its model, your remote MCP servers, and what the policy and --allow
permit. The flags are those of exeat run, and come first. The first word that is not
one of them starts the arguments of %[1]s.`, name, title),
		Example: fmt.Sprintf("  exeat %[1]s\n  exeat %[1]s --allow npm --allow github\n  exeat %[1]s %[2]s",
			name, resume),
		Args: refuseLateFlags,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			args = slices.DeleteFunc(args, func(word string) bool { return word == agentArguments })
			o.Command = append([]string{name}, args...)
			return runSandboxed(cmd, o)
		}),
	}
	addRunFlags(cmd, &o)
	return cmd
}

// isAgent reports whether cmd is one that newAgent made.
func isAgent(cmd *cobra.Command) bool {
	return slices.Contains(profile.Names(), cmd.Name()) && cmd.Parent() == cmd.Root()
}

// agentArguments stands before an agent's first flag on the command line, and makes the parser stop there.
const agentArguments = "\x00"

// markAgentArguments returns the command line with agentArguments before the first flag that is an agent's own.
func markAgentArguments(root *cobra.Command, args []string) []string {
	cmd, rest, err := root.Find(args)
	if err != nil || !isAgent(cmd) {
		return args
	}
	for i := 0; i < len(rest); i++ {
		word := rest[i]
		flag := ownFlag(cmd, word)
		switch {
		case word == "--" || word == "--help" || word == "-h":
			return args
		case flag == nil:
			return slices.Concat([]string{cmd.Name()}, rest[:i], []string{agentArguments}, rest[i:])
		case flag.NoOptDefVal == "" && !strings.Contains(word, "="):
			i++
		}
	}
	return args
}

// ownFlag returns the flag of cmd that a word names, or nil.
func ownFlag(cmd *cobra.Command, word string) *pflag.Flag {
	name, isFlag := strings.CutPrefix(word, "--")
	name, _, _ = strings.Cut(name, "=")
	if !isFlag || name == "help" {
		return nil
	}
	return cmd.Flag(name)
}

// refuseLateFlags refuses one of Exeat's flags among the agent's arguments, unless the user has put -- before it.
// It would be lost there, and with it a policy or a hidden file.
func refuseLateFlags(cmd *cobra.Command, args []string) error {
	if len(args) == 0 || args[0] != agentArguments {
		return nil
	}
	for _, word := range args {
		if word == "--" {
			break
		}
		if flag := ownFlag(cmd, word); flag != nil {
			return fmt.Errorf("--%s comes after an argument of %s; if it is Exeat's, put it first, and if not, write: "+
				"exeat %[2]s [flags] -- ARGUMENTS", flag.Name, cmd.Name())
		}
	}
	return nil
}
