// Package broker keeps secrets on behalf of a sandbox. It hands out
// placeholders, swaps each for its secret in an allowed request, overwrites
// secrets that an origin echoes, and revokes what it leased when the task ends.
// No other package can reveal a secret.
package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/exeat/exeat/broker/internal/scrub"
	"github.com/exeat/exeat/broker/internal/source"
	"github.com/exeat/exeat/rules"
)

// An Operation is what happened to a lease.
type Operation string

// The operations.
const (
	Fetch  Operation = "fetch"
	Revoke Operation = "revoke"
)

// An Event reports one operation on a lease. Its error is for the operator, and
// quotes no secret.
type Event struct {
	Operation  Operation
	Credential string
	Err        error
}

// A Broker serves one task.
type Broker struct {
	record       func(Event)
	credentials  map[*rules.Service]*credential
	holders      map[rules.Source]*holder
	placeholders map[string]string // by variable
	vault        *source.Vault     // nil unless the policy names Vault

	mu      sync.Mutex
	seen    map[*holder][]source.Secret
	secrets atomic.Pointer[scrub.Set]
	masked  scrub.Set // the placeholders
	// trusted has each rules.Host that was sent a secret.
	trusted sync.Map
}

// A credential is a service's, with what the task has for it.
type credential struct {
	rules.Credential
	name        string
	placeholder string
	holder      *holder
}

// New makes the placeholders for a policy. It reads secrets in variables and
// files at once, so that a missing one stops a task before it starts; Vault is
// first asked when a request needs it. Record gets each event.
func New(policy *rules.Policy, record func(Event)) (*Broker, error) {
	b := &Broker{
		record:       record,
		credentials:  map[*rules.Service]*credential{},
		holders:      map[rules.Source]*holder{},
		placeholders: map[string]string{},
		seen:         map[*holder][]source.Secret{},
	}
	b.secrets.Store(new(scrub.Set))
	faults := map[string]error{}
	for _, service := range policy.Services() {
		if spec, ok := service.Credential(); ok {
			if err := b.add(service, spec); err != nil {
				faults[service.Name()] = fmt.Errorf("the credential of service %s: %w", service.Name(), err)
			}
		}
	}
	var err error
	for _, name := range slices.Sorted(maps.Keys(faults)) {
		err = errors.Join(err, faults[name])
	}
	if err != nil {
		return nil, err
	}
	b.masked = scrub.NewSet(slices.Collect(maps.Values(b.placeholders))...)
	return b, nil
}

func (b *Broker) add(service *rules.Service, spec rules.Credential) error {
	c := &credential{Credential: spec, name: service.Name()}
	if env := spec.Placeholder.Env; env != "" {
		if b.placeholders[env] == "" {
			b.placeholders[env] = newPlaceholder(spec.Placeholder)
		}
		c.name, c.placeholder = env, b.placeholders[env]
	}
	if c.holder = b.holders[spec.Source]; c.holder == nil {
		fetch, err := b.open(spec.Source)
		if err != nil {
			return err
		}
		c.holder = &holder{broker: b, name: c.name, fetch: fetch}
		if spec.Source.Kind != rules.FromVault {
			if c.holder.current, err = fetch(context.Background()); err != nil {
				return err
			}
			b.remember(c.holder, c.holder.current.Secret)
		}
		b.holders[spec.Source] = c.holder
	}
	b.credentials[service] = c
	return nil
}

func (b *Broker) open(s rules.Source) (fetch source.Fetch, err error) {
	switch s.Kind {
	case rules.FromEnv:
		return source.Env(s.Location), nil
	case rules.FromFile:
		return source.File(s.Location, s.Field), nil
	case rules.FromVault:
		if b.vault == nil {
			if b.vault, err = source.NewVault(); err != nil {
				return nil, err
			}
		}
		return b.vault.Secret(s.Location, s.Field, s.Write), nil
	}
	return nil, fmt.Errorf("no source is called %q", s.Kind)
}

// Placeholders returns the variables that the sandbox gets.
func (b *Broker) Placeholders() map[string]string { return maps.Clone(b.placeholders) }

// Close revokes every lease, and refuses all requests from then on. It reports
// the leases that it could not revoke.
func (b *Broker) Close(ctx context.Context) error {
	holders := slices.Collect(maps.Values(b.holders))
	errs := make([]error, len(holders))
	var closing sync.WaitGroup
	for i, h := range holders {
		closing.Go(func() { errs[i] = h.close(ctx) })
	}
	closing.Wait()
	if b.vault != nil {
		b.vault.Close()
	}
	return errors.Join(errs...)
}
