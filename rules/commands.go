package rules

import "slices"

// Commands lists the programs that the policy runs on the gateway's machine to get secrets, each once and with
// its arguments. They are quoted as for a shell, and safe to show. Nothing in this package runs them.
func (f *File) Commands() (commands []string) {
	for _, input := range f.SecretInputs() {
		if input.Command != "" && !slices.Contains(commands, input.Command) {
			commands = append(commands, input.Command)
		}
	}
	return commands
}
