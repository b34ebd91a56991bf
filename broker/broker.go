// Package broker keeps secrets on behalf of a sandbox. It hands out
// placeholders, swaps each for its secret in an allowed request, overwrites
// secrets that an origin echoes, and revokes what it leased when the task ends.
// Only [Broker.Lease], [Broker.ClientCertificate] and [TokenStore] give a secret to another package.
//
// This package is part of the gateway's implementation, and is not a supported API: its names
// change between versions.
//
// The table of secret sources is in internal/source/kinds. A request passes through [Broker.Screen],
// [Broker.ScreenBody] and [Broker.Inject], and its response through [Broker.Scrub].
//
// # Terms
//
//   - A brokered host is one for which the policy has a credential.
//   - A slot is the part of a request that carries a secret, such as a header or a query parameter.
//   - A stored secret is read from where it is kept. A minted one is created on demand, and is short-lived.
//   - An issued token is one that an origin gave in exchange for a brokered credential.
//   - A foreign credential is one that the sandbox brought itself.
//   - A canary is a fake secret that is planted in the sandbox, to detect attempts to leak it.
//   - To scrub a response is to overwrite the secrets in it. To screen a request is to search it for them.
package broker

import (
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/exeat/exeat/broker/internal/scrub"
	"github.com/exeat/exeat/internal/login"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/rules"
)

// An Operation is what happened to a lease.
type Operation string

// These are the operations. Their values appear in the audit log.
const (
	Fetch  Operation = "fetch"
	Revoke Operation = "revoke"
	// Keep is for a token that an origin issued in exchange for a credential.
	Keep Operation = "keep"
	// Scrub is for a secret that was overwritten in a response.
	Scrub Operation = "scrub"
)

// An Event reports one operation on a lease. Its error is for the operator, and
// quotes no secret.
type Event struct {
	Operation  Operation
	Credential string
	Err        error
	// Warning may come with a secret that was fetched.
	Warning string
	// Overwrite is set for Scrub.
	Overwrite Overwrite
}

// A Broker holds the secrets of one task.
//
// Its locks are taken in this order: lifecycle or a [storedSecrets]'s, a [leaseCache]'s, and mu.
type Broker struct {
	record    func(Event)
	providers providers
	tracker   *source.Tracker // nil without a RevocationStore
	ownVault  *Vault          // nil if the login is shared with other tasks
	logins    *login.Logins   // nil if the task can have none
	snapshot  atomic.Pointer[snapshot]
	// qualify is set by QualifyNames.
	qualify func(rules.Host) rules.Host

	// mu guards the four fields after it, and orders the changes to secrets and issued.
	mu        sync.Mutex
	histories []*secretHistory
	// addedBytes and rebuiltBytes are the sizes of what secrets has gained, and of what it was made from.
	addedBytes, rebuiltBytes int
	issuedBytes              int

	// secrets is what the scrubber searches for.
	secrets    atomic.Pointer[scrub.Set]
	hasSecrets atomic.Bool
	// sentSecret has each rules.Host that was sent a secret.
	sentSecret sync.Map

	issued     *lru.Cache[string, issuedToken] // by placeholder
	tokenStore TokenStore                      // may be nil
	lastLearnt atomic.Int64
	// granted has digests of the cookies, signed URLs and realms that brokered hosts gave.
	granted *lru.Cache[[sha256.Size]byte, struct{}]
	// knowsRealms spares most tasks the digest of each path.
	knowsRealms atomic.Bool

	uploadDecoders   decoderLimit
	responseDecoders decoderLimit

	// lifecycle orders commits and Close, and guards the three fields after it. No request takes it.
	lifecycle   sync.Mutex
	closed      bool
	retirements []*retirement
	suggested   suggestion
	closing     sync.Once
}

// Config is what a Broker is made from.
type Config struct {
	Policy *rules.Policy
	// Record gets each event.
	Record func(Event)
	// Vault may be nil, for a login by VAULT_TOKEN that is this task's alone.
	Vault *Vault
	// Task and User name the task to Vault.
	Task, User string
	// Placeholders and Canaries, if set, are those of an earlier Broker for the same
	// sandbox. They are kept whether or not Policy has their variables.
	Placeholders, Canaries map[string]string
	// Revocations, if set, gets a PendingRevocation for each secret that can be revoked, encrypted with Key.
	Revocations RevocationStore
	Key         [32]byte
	// Tokens, if set, shares issued tokens with the task's other brokers.
	Tokens TokenStore
	// RefreshTokens, if set, keeps rotated refresh tokens in place of StateDir.
	RefreshTokens RefreshTokenStore
	// Logins, if set, lets the policy have logins.
	Logins *login.Logins
	// StateDir, if set, is where the broker keeps what must outlast the task.
	StateDir string
	// ReadFields, if set, reads each file from which the policy takes a field, and may refuse it.
	ReadFields func(path string) ([]byte, error)
	// Commands, if set, lets the policy take secrets from programs.
	Commands source.Commands
}

// New makes the placeholders for a policy. It reads secrets in variables and
// files at once, so that a missing one stops a task before it starts; Vault is
// first asked when the task makes a request.
func New(config Config) (*Broker, error) {
	tracker, err := newTracker(config.Revocations, config.Key)
	if err != nil {
		return nil, err
	}
	b := &Broker{
		record:           config.Record,
		tracker:          tracker,
		logins:           config.Logins,
		tokenStore:       config.Tokens,
		uploadDecoders:   make(decoderLimit, maxDecoders),
		responseDecoders: make(decoderLimit, maxDecoders),
	}
	if config.Vault == nil {
		b.ownVault = NewVault(VaultLogin{})
		config.Vault = b.ownVault
	}
	b.providers = newProviders(config)
	// lru.New fails only for a size that is not positive.
	b.issued, _ = lru.New[string, issuedToken](maxIssued)
	b.granted, _ = lru.New[[sha256.Size]byte, struct{}](maxGranted)
	b.secrets.Store(new(scrub.NewSet()))
	b.snapshot.Store(&snapshot{placeholders: config.Placeholders, leaks: leaks{canaries: config.Canaries}})
	if err := b.openLogins(config.Policy); err != nil {
		return nil, err
	}
	commit, err := b.Prepare(config.Policy)
	if err != nil {
		return nil, err
	}
	commit()
	return b, nil
}

// Placeholders returns the variables that the sandbox gets, or got under an earlier policy.
func (b *Broker) Placeholders() map[string]string { return maps.Clone(b.snapshot.Load().placeholders) }

// Leases counts the secrets that the task holds and that have not expired, stored
// ones and keys that mint among them.
func (b *Broker) Leases() (n int) {
	for _, cache := range b.snapshot.Load().caches {
		n += cache.count()
	}
	return n
}

// Close revokes every lease, and refuses all requests from then on. It reports
// the leases that it could not revoke, which stay in the RevocationStore. A second
// call only waits for the first.
func (b *Broker) Close(ctx context.Context) (err error) {
	b.closing.Do(func() { err = b.close(ctx) })
	return err
}

func (b *Broker) close(ctx context.Context) error {
	b.lifecycle.Lock()
	b.closed = true
	retirements := b.retirements
	b.lifecycle.Unlock()
	b.issued.Purge()

	errs := make([]error, 1+len(retirements))
	var ending sync.WaitGroup
	for i, r := range retirements {
		ending.Go(func() { errs[1+i] = b.finishRetirement(ctx, r) })
	}
	errs[0] = b.revokeAndClose(ctx, b.snapshot.Load().openSources)
	ending.Wait()
	if b.ownVault != nil {
		b.ownVault.Close()
	}
	b.tracker.RemoveExpired()
	return errors.Join(errs...)
}
