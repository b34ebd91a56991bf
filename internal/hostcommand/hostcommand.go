// Package hostcommand runs the programs that print a policy's secrets. They run outside the sandbox with all the
// rights of the gateway's user, so nothing that a sandbox could have written may have a part in them.
//
// What a program prints may be a secret, on either stream. Its output goes only to the caller, and its standard
// error only to a person's terminal.
package hostcommand

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"github.com/exeat/exeat/internal/trust"
)

const (
	maxOutput = 1 << 20
	// maxRunning bounds the programs that the tasks of a gateway have running at once.
	maxRunning = 8
)

// Config is what a Runner is made from.
type Config struct {
	// Trust knows what sandboxes can and could write, and Writable has further such paths.
	Trust    trust.Store
	Writable []string
	// Dir is the programs' working directory, which is made if need be. A project's directory would have its
	// settings for git and other tools.
	Dir string
}

// A Runner runs programs. It is safe for concurrent use.
type Runner struct {
	config  Config
	running chan struct{}
}

// New returns a Runner. It does no I/O.
func New(config Config) *Runner {
	return &Runner{config: config, running: make(chan struct{}, maxRunning)}
}

// Run runs a program with its arguments, and returns its output. The program has no terminal and no input. Its
// process group is killed when it exits, or when ctx ends.
func (r *Runner) Run(ctx context.Context, words []string) ([]byte, error) {
	return r.run(ctx, words, nil)
}

// RunAtTerminal is like [Runner.Run], but lends the program the terminal if this process is in its foreground, so
// that it can ask for a password. Nothing else may use the terminal meanwhile.
func (r *Runner) RunAtTerminal(ctx context.Context, words []string) ([]byte, error) {
	t := openTerminal()
	if t != nil {
		defer t.takeBack()
	}
	return r.run(ctx, words, t)
}

func (r *Runner) run(ctx context.Context, words []string, t *terminal) ([]byte, error) {
	select {
	case r.running <- struct{}{}:
		defer func() { <-r.running }()
	case <-ctx.Done():
		return nil, errors.New("it was not run, since too many other commands were running")
	}
	cmd, err := r.prepare(words, t != nil)
	if err != nil {
		return nil, err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if t != nil {
		t.lendTo(cmd)
	}
	output, err := collect(ctx, cmd)
	if errors.As(err, new(*exec.ExitError)) && t == nil {
		return nil, fmt.Errorf("%w; what it prints may hold a secret and is not kept, so to see why, "+
			"run it yourself in %s", err, cmd.Dir)
	}
	return output, err
}

var (
	errTimeout  = errors.New("it did not finish in time, and was killed; if it waits for a login, do that first")
	errTooLarge = fmt.Errorf("it printed more than %d MiB", maxOutput>>20)
)

// collect runs cmd, which leads a process group, and returns its output.
func collect(ctx context.Context, cmd *exec.Cmd) ([]byte, error) {
	// With a pipe of our own, Wait does not wait for the processes that have inherited it.
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	cmd.Stdout = writer
	defer killWithParent(cmd)()
	err = cmd.Start()
	_ = writer.Close()
	if err != nil {
		return nil, err
	}
	killGroup := func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) } // It fails if none is left.
	abort := func() {
		_ = cmd.Process.Kill() // The program may have left its group.
		_ = reader.Close()
	}
	defer context.AfterFunc(ctx, abort)()

	var output []byte
	readErr := make(chan error, 1)
	go func() {
		var err error
		output, err = io.ReadAll(io.LimitReader(reader, maxOutput+1))
		if len(output) > maxOutput {
			abort()
			err = errTooLarge
		}
		readErr <- err
	}()
	exitErr := cmd.Wait()
	killGroup()
	err = <-readErr
	switch {
	case errors.Is(err, errTooLarge):
		return nil, err
	case ctx.Err() != nil:
		return nil, errTimeout
	case exitErr != nil:
		return nil, exitErr
	}
	return output, err
}
