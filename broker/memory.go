package broker

import (
	"slices"

	"github.com/exeat/exeat/broker/internal/scrub"
	"github.com/exeat/exeat/broker/internal/source"
)

// maxRemembered bounds the past secrets of one source that are still scrubbed.
// Past it the oldest is forgotten.
const maxRemembered = 8

// A memory has the secrets of one source, under the broker's mu. It outlasts the
// source's place in the policy, since an origin can echo a secret at any time.
type memory struct {
	secrets []source.Secret
	staged  bool // it is a draft's, and not yet among the broker's
}

func (d *draft) stage(m *memory) {
	m.staged, d.staged = true, append(d.staged, m)
}

// rememberer takes secrets that come with a lease but are not its own. They are
// counted apart, so that they push none of a holder's out of memory.
func (d *draft) rememberer() func(source.Secret) {
	b, apart := d.broker, new(memory)
	d.stage(apart)
	return func(secret source.Secret) { b.remember(apart, secret) }
}

func (b *Broker) enrol(staged []*memory) {
	if len(staged) == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, m := range staged {
		m.staged = false
	}
	b.memories = append(b.memories, staged...)
	b.rebuildSecrets()
}

// remember adds a secret to those that are scrubbed, and reports if it is new.
func (b *Broker) remember(m *memory, secret source.Secret) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if slices.ContainsFunc(m.secrets, func(s source.Secret) bool { return s.Reveal() == secret.Reveal() }) {
		return false
	}
	m.secrets = append(m.secrets[max(0, len(m.secrets)-maxRemembered+1):], secret)
	if !m.staged {
		b.rebuildSecrets()
	}
	return true
}

func (b *Broker) remembered(m *memory) []source.Secret {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(m.secrets)
}

// rebuildSecrets needs b.mu.
func (b *Broker) rebuildSecrets() {
	var all []string
	for _, token := range b.issued.Values() {
		all = append(all, token.reveal())
	}
	for _, m := range b.memories {
		for _, s := range m.secrets {
			all = append(all, s.Reveal())
		}
	}
	b.secrets.Store(new(scrub.NewSet(all...)))
}

func (b *Broker) scrubSet() scrub.Set { return *b.secrets.Load() }
