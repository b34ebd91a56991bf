package broker

import (
	"maps"
	"slices"
	"sync"

	"github.com/exeat/exeat/broker/internal/scrub"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

// Prepare does all that can fail in a change of policy, and changes nothing. Commit
// makes the change at once, or may be dropped. Placeholders and canaries keep their
// values, a source that both policies have keeps its leases, and the leases of
// others are revoked in the background.
//
// One change must be committed or dropped before the next is prepared. A commit that
// comes late refuses the credentials that the one before it took away.
func (b *Broker) Prepare(policy *rules.Policy) (commit func(), err error) {
	b.lifecycle.Lock()
	closed := b.closed
	base := b.snapshot.Load()
	suggested := b.suggested
	b.lifecycle.Unlock()
	if closed {
		return nil, errClosed
	}
	if err := b.logins.Check(policy); err != nil {
		return nil, err
	}
	d := &draft{broker: b, base: base, snapshot: &snapshot{
		policy:       policy,
		credentials:  map[serviceKey][]*credential{},
		placeholders: mergeVariables(suggested.placeholders, base.placeholders),
		openSources: openSources{
			caches:   map[sourceID]*leaseCache{},
			sessions: map[credentials.SourceKind]source.Session{},
		},
	}}
	if err := d.addServices(); err != nil {
		return nil, err
	}
	if err := d.addSigningKey(); err != nil {
		return nil, err
	}
	if err := d.addCertificates(); err != nil {
		return nil, err
	}
	d.stored = newStoredSecrets(d.openSources)
	placeholders := slices.AppendSeq(b.logins.Marks(), maps.Values(d.placeholders))
	d.masked = scrub.NewSet(placeholders...)
	d.leaks = newLeaks(mergeVariables(suggested.canaries, base.canaries), policy.Canaries(), placeholders)
	return sync.OnceFunc(d.commit), nil
}

// commit puts the draft in force, and retires the sources that it does not have.
func (d *draft) commit() {
	b := d.broker
	b.lifecycle.Lock()
	defer b.lifecycle.Unlock()
	if b.closed {
		return
	}
	// The scrubber must learn each secret before any request can use it.
	b.adoptHistories(d.staged)
	for _, session := range d.sessions {
		session.Activate()
	}
	old := b.snapshot.Swap(d.snapshot)
	b.retire(old.without(d.openSources))
}

// A suggestion has the arguments of [Broker.Suggest].
type suggestion struct{ placeholders, canaries map[string]string }

// Suggest gives the next Prepare values for the variables that have none yet, where
// a sandbox gets its variables from somewhere else than this Broker.
func (b *Broker) Suggest(placeholders, canaries map[string]string) {
	b.lifecycle.Lock()
	defer b.lifecycle.Unlock()
	b.suggested = suggestion{placeholders, canaries}
}

// mergeVariables returns the union of the maps, in which a later value wins. It leaves out empty
// values, which would match everywhere.
func mergeVariables(sets ...map[string]string) map[string]string {
	merged := map[string]string{}
	for _, values := range sets {
		for variable, value := range values {
			if value != "" {
				merged[variable] = value
			}
		}
	}
	return merged
}
