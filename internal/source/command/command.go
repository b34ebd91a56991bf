// Package command is the source of secrets that a program on the gateway's machine prints: its whole output, or
// one field of JSON. The gateway decides whether and how programs run, through [source.Commands].
package command

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/exeat/exeat/internal/dotenv"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/rules/credentials"
)

const (
	timeout = 30 * time.Second
	// startTimeout leaves a person the time to unlock a password manager.
	startTimeout = 2 * time.Minute
	// maxRetryPause bounds the backoff, by which a sandbox in a loop cannot have a failing program run in one.
	maxRetryPause = time.Minute
)

// ErrNotAllowed says that the gateway runs no programs for the task.
var ErrNotAllowed = errors.New("this gateway does not run programs for secrets; " +
	"in proxy or router mode, its operator can turn that on with: exeat serve --allow-commands")

// provider implements [source.Provider] and [source.KeyReader].
type provider struct{ commands source.Commands }

// Open returns the source for a command, which it does not run.
func (p provider) Open(spec credentials.Source, _ source.Host) (source.Source, error) {
	if p.commands.Run == nil {
		return source.Source{}, ErrNotAllowed
	}
	stopped, stop := context.WithCancel(context.Background())
	isAtStart := p.commands.RunAtStart != nil
	opened := source.Source{IsLocal: isAtStart, Timeout: timeout, MaxRetryPause: maxRetryPause, Stop: stop}
	if !isAtStart {
		// The secret exists already, so the broker reads it before the task's first request.
		opened.IsStored = func(context.Context) (bool, error) { return true, nil }
	}
	opened.Fetch = func(ctx context.Context) (*source.Lease, error) {
		run := p.commands.Run
		limit := timeout
		if isAtStart {
			isAtStart = false
			run = p.commands.RunAtStart
			limit = startTimeout
		}
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		defer context.AfterFunc(stopped, cancel)()
		return fetch(ctx, run, spec)
	}
	return opened, nil
}

// ReadKey fails. What revokes the leases of a dead process has no policy, and so no consent to run a program.
func (provider) ReadKey(context.Context, source.Locator) (source.Secret, func(), error) {
	return source.Secret{}, nil, fmt.Errorf("its key came from a command, which is not run again: %w",
		source.ErrPermanent)
}

func fetch(ctx context.Context, run source.RunCommand, spec credentials.Source) (*source.Lease, error) {
	words := wordsOf(spec)
	output, err := run(ctx, words)
	if err != nil {
		return nil, fmt.Errorf("command %s: %w", shown(words), err)
	}
	readField := func(name string) (source.Secret, error) {
		secret, err := parse(output, name)
		if err != nil {
			return source.Secret{}, fmt.Errorf("the output of %s: %w", shown(words), err)
		}
		return secret, nil
	}
	lease := &source.Lease{Field: readField}
	if ttl := source.SettingsOf[settings](spec).ttl; ttl != 0 {
		// A busy task gets the next value in the background, and never waits for it.
		now := time.Now().Round(0)
		lease.Refresh = now.Add(ttl - ttl/10)
		lease.Expires = now.Add(ttl)
	}
	lease.Secret, err = readField(spec.Field)
	return lease, err
}

// parse returns a field of a program's output, or all of it if field is empty. Its errors quote none of the
// output, not even the names of its fields.
func parse(output []byte, field string) (source.Secret, error) {
	text := dotenv.Decode(output)
	if field == "" {
		return source.ParseSecret(text)
	}
	var object source.Object
	if err := json.Unmarshal([]byte(text), &object); err != nil {
		return source.Secret{}, errors.New("the policy asks for a field, but it is not a JSON object")
	}
	secret, err := object.Field(field)
	if errors.As(err, new(source.NoFieldError)) {
		return source.Secret{}, fmt.Errorf("there is no field %q", field)
	}
	return secret, err
}
