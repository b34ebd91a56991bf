// Package broker keeps secrets on behalf of a sandbox. It hands out
// placeholders, swaps each for its secret in an allowed request, overwrites
// secrets that an origin echoes, and revokes what it leased when the task ends.
// No other package can reveal a secret.
package broker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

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
	// Keep is for a token that an origin issued in exchange for a credential.
	Keep Operation = "keep"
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
	policy       *rules.Policy
	record       func(Event)
	credentials  map[*rules.Service]*credential
	holders      map[rules.Source]*holder
	placeholders map[string]string // by variable
	vault        *taskVault

	mu      sync.Mutex
	seen    map[*holder][]source.Secret
	secrets atomic.Pointer[scrub.Set]
	masked  scrub.Set // the placeholders
	// trusted has each rules.Host that was sent a secret.
	trusted sync.Map
	issued  *lru.Cache[string, issuedToken] // by placeholder
	// granted has digests of the cookies, signed URLs and realms that brokered hosts gave.
	granted *lru.Cache[[sha256.Size]byte, struct{}]
	leaks   leaks
}

// Config is what a Broker is made from.
type Config struct {
	Policy *rules.Policy
	// Record gets each event.
	Record func(Event)
	// Vault may be nil, for a login by VAULT_TOKEN that is this task's alone.
	Vault *Vault
	// Task and User name the task to Vault.
	Task, User             string
	Placeholders, Canaries map[string]string
	Journal                Journal
	Key                    [32]byte
}

// New makes the placeholders for a policy. It reads secrets in variables and
// files at once, so that a missing one stops a task before it starts; Vault is
// first asked when a request needs it.
func New(config Config) (*Broker, error) {
	b := &Broker{
		record:       config.Record,
		vault:        newTaskVault(config),
		credentials:  map[*rules.Service]*credential{},
		holders:      map[rules.Source]*holder{},
		placeholders: map[string]string{},
		seen:         map[*holder][]source.Secret{},
	}
	b.policy = config.Policy
	b.issued, _ = lru.New[string, issuedToken](maxIssued)
	b.granted, _ = lru.New[[sha256.Size]byte, struct{}](maxGranted)
	b.secrets.Store(new(scrub.Set))
	faults := map[string]error{}
	for _, service := range config.Policy.Services() {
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
	b.plantCanaries()
	return b, nil
}

// Placeholders returns the variables that the sandbox gets.
func (b *Broker) Placeholders() map[string]string { return maps.Clone(b.placeholders) }

// Close revokes every lease, and refuses all requests from then on. It reports
// the leases that it could not revoke.
func (b *Broker) Close(ctx context.Context) error {
	b.issued.Purge()
	holders := slices.Collect(maps.Values(b.holders))
	errs := make([]error, len(holders))
	var closing sync.WaitGroup
	for i, h := range holders {
		closing.Go(func() { errs[i] = h.close(ctx) })
	}
	closing.Wait()
	return errors.Join(errors.Join(errs...), b.vault.close(ctx))
}
