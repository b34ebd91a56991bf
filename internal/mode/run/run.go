// Package run is exeat run: a gateway with one task, around one command in a sandbox that it makes itself.
package run

import (
	"errors"
	"time"

	"github.com/exeat/exeat/internal/gateway/core"
	"github.com/exeat/exeat/internal/ports"
	"github.com/exeat/exeat/internal/task"
)

// ErrNoSandbox marks an error of [Run] on a machine that can make no sandbox.
var ErrNoSandbox = errors.New("the command was not run")

// Config sets up a gateway around one command.
type Config struct {
	core.Options
	// Policy is the path of the policy. If it is empty, ./policy.yaml is used if it is trusted.
	Policy string
	// Allow are rules in addition to the policy's.
	Allow    []string
	Identity task.Identity
	TTL      time.Duration
	// Learn lets through to public hosts what no rule allows, and records it as such.
	Learn bool

	Command []string
	// Read and Write are the paths that are shared with the sandbox, beside the working directory.
	Read, Write []string
	// ExposedSecrets are shared read-only, although they are known credential files.
	ExposedSecrets []string
	// Profile is the name or the path of a profile. If it is empty, a known agent gets the settings that it needs.
	Profile string
	// Env are the values of --env. Each is NAME, a pattern of names, or NAME=value.
	Env []string
	// KeepHome keeps the sandbox's home directory for the next run in this working directory.
	KeepHome bool
	// IsKeepHomeSet says that KeepHome overrides the policy even if it is false.
	IsKeepHomeSet bool
	Publish       []ports.Mapping
	// Localhost are ports on the sandbox's loopback that lead to the same ports on the machine's.
	Localhost []uint16
	// Hide are paths in the shares that the command is not to see.
	Hide []string
	// Devices are device files that the command may use.
	Devices []string
	// Clipboard lets the command write the terminal's clipboard.
	Clipboard bool
	Terminal  Terminal
}

// A Result is what is left when a command has ended.
type Result struct {
	// Status is the command's exit status.
	Status int
	// Report is for the user's terminal, and is empty if all went well.
	Report string
	// Interrupt is set if Ctrl-C ended the command. Calling it ends this process likewise.
	Interrupt func()
}
