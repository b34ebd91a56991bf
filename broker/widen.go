package broker

import "github.com/exeat/exeat/rules"

// Widen replaces the policy with one that has the same credentials and canaries, such as the same policy with
// grants. Unlike [Broker.Prepare] it opens no source, and so reads no secret.
func (b *Broker) Widen(policy *rules.Policy) {
	b.lifecycle.Lock()
	defer b.lifecycle.Unlock()
	if b.closed {
		return
	}
	next := *b.snapshot.Load()
	next.policy = policy
	b.snapshot.Store(&next)
}
