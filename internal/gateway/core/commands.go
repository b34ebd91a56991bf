package core

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/exeat/exeat/internal/hostcommand"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/command"
	"github.com/exeat/exeat/internal/trust"
	"github.com/exeat/exeat/rules"
)

// CommandRunner returns what runs the programs that give secrets. It keeps away from what the sandboxes of the
// trust store could write, from their kept homes, and from the given paths.
func (o Options) CommandRunner(writable ...string) *hostcommand.Runner {
	return hostcommand.New(hostcommand.Config{
		Trust:    o.TrustStore(),
		Writable: append([]string{filepath.Join(o.State, "homes")}, writable...),
		Dir:      filepath.Join(o.State, "commands"),
	})
}

// LoadPolicyToRun is [Options.LoadPolicy], but a policy that runs a program must also be trusted.
func (o Options) LoadPolicyToRun(path string) (*rules.File, error) {
	policy, err := o.TrustStore().LoadToRun(path)
	if errors.Is(err, trust.ErrNotTrusted) {
		return nil, fmt.Errorf("%w; review it with: exeat trust %s%s", err, safetext.Quote(path), o.TrustFlags())
	}
	return policy, o.withTrustFlags(err)
}

// servedCommands returns how tasks run programs, which is not at all unless the operator has allowed it.
func (o Options) servedCommands() source.Commands {
	if !o.AllowCommands {
		return source.Commands{}
	}
	return source.Commands{Run: o.CommandRunner().Run}
}

// checkServedCommands refuses a policy whose tasks could not start, because it runs a program.
func (o Options) checkServedCommands(path string, file *rules.File) error {
	if commands := file.Commands(); len(commands) > 0 && !o.AllowCommands {
		return fmt.Errorf("%s runs %s, but %w", path, commands[0], command.ErrNotAllowed)
	}
	return nil
}
