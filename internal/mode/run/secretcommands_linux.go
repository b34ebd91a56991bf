package run

import "github.com/exeat/exeat/internal/source"

// secretCommands returns how the task runs the programs that give its secrets. Each runs first before the command
// starts, when it can still have the terminal. Only a trusted policy has any, so nothing else can add one.
func (r *runner) secretCommands() source.Commands {
	if len(r.policy.Commands()) == 0 {
		return source.Commands{}
	}
	programs := r.CommandRunner(r.layout.Writable()...)
	return source.Commands{Run: programs.Run, RunAtStart: programs.RunAtTerminal}
}
