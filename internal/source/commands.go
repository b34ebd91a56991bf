package source

import "context"

// A RunCommand runs a program with its arguments on the gateway's machine, and returns its output. It returns once
// ctx has ended. Its error quotes nothing that the program printed.
type RunCommand func(ctx context.Context, words []string) ([]byte, error)

// Commands says how a task may run the programs that give secrets. The zero Commands runs none.
type Commands struct {
	Run RunCommand
	// RunAtStart, if set, gets each secret's first value before the task starts. It may use the terminal.
	RunAtStart RunCommand
}
