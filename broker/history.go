package broker

import (
	"fmt"
	"slices"

	"github.com/exeat/exeat/broker/internal/scrub"
	"github.com/exeat/exeat/internal/source"
)

// maxRemembered bounds the past secrets of one source that are still scrubbed.
// Past it the oldest is forgotten.
const maxRemembered = 8

// A secretHistory has the latest secrets of one source. The broker's mu guards it. It is kept after
// the source has left the policy, since an origin can echo a secret at any time.
type secretHistory struct {
	name    string // of the credential
	secrets []source.Secret
	staged  bool // it belongs to a draft, and is not yet scrubbed
}

func (h *secretHistory) forScrubbing() []scrub.Secret {
	secrets := make([]scrub.Secret, len(h.secrets))
	for i, secret := range h.secrets {
		secrets[i] = scrub.Secret{Name: h.name, Value: secret.Reveal()}
	}
	return secrets
}

// adoptHistories takes over the histories of a draft, and has their secrets scrubbed.
func (b *Broker) adoptHistories(staged []*secretHistory) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, history := range staged {
		history.staged = false
		b.histories = append(b.histories, history)
		b.addSecrets(history.forScrubbing())
	}
}

// remember adds a secret to those that are scrubbed, and reports whether it is new.
func (b *Broker) remember(history *secretHistory, secret source.Secret) bool {
	if secret.IsZero() {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if slices.ContainsFunc(history.secrets, func(s source.Secret) bool { return s.Reveal() == secret.Reveal() }) {
		return false
	}
	history.secrets = append(history.secrets[max(0, len(history.secrets)-maxRemembered+1):], secret)
	if !history.staged {
		b.addSecrets([]scrub.Secret{{Name: history.name, Value: secret.Reveal()}})
	}
	return true
}

// remembered returns the secrets in a history, the oldest first.
func (b *Broker) remembered(history *secretHistory) []source.Secret {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(history.secrets)
}

// minSetGrowth is how many bytes of secrets the set takes before it is first rebuilt.
const minSetGrowth = 256 << 10

// addSecrets has secrets scrubbed from now on. The caller holds b.mu.
//
// A set can only grow, so forgotten secrets stay in it until it has doubled, and is made anew
// from the rest. That keeps the work for each secret constant.
func (b *Broker) addSecrets(secrets []scrub.Secret) {
	b.scrubSet().Add(secrets...)
	b.hasSecrets.Store(b.hasSecrets.Load() || len(secrets) > 0)
	b.addedBytes += sizeOf(secrets)
	if b.addedBytes <= max(minSetGrowth, b.rebuiltBytes) {
		return
	}
	var kept []scrub.Secret
	for _, token := range b.issued.Values() {
		kept = append(kept, token.forScrubbing())
	}
	for _, history := range b.histories {
		kept = append(kept, history.forScrubbing()...)
	}
	total := b.rebuiltBytes + b.addedBytes
	b.rebuiltBytes = sizeOf(kept)
	b.addedBytes = 0
	if b.rebuiltBytes < total {
		set := scrub.NewSet()
		set.Add(kept...)
		b.secrets.Store(&set)
	}
}

// sizeOf estimates what secrets take up in a set, in which a short one has as many encodings as a long one.
func sizeOf(secrets []scrub.Secret) (size int) {
	const overhead = 512
	for _, secret := range secrets {
		size += len(secret.Value) + overhead
	}
	return size
}

func (b *Broker) scrubSet() scrub.Set { return *b.secrets.Load() }

// Warnings names the secrets that the task has read, and that are too short to be guarded in full,
// and the stored logins that cannot be used.
func (b *Broker) Warnings() (warnings []string) {
	for _, cache := range b.snapshot.Load().caches {
		secrets := b.remembered(&cache.history)
		if len(secrets) == 0 {
			continue
		}
		if warning := shortSecretWarning(cache.name, secrets[len(secrets)-1]); warning != "" {
			warnings = append(warnings, warning)
		}
	}
	slices.Sort(warnings)
	return append(warnings, b.logins.Warnings()...)
}

// shortSecretWarning returns the warning for a secret that is too short, or "".
func shortSecretWarning(credential string, secret source.Secret) string {
	switch {
	case len(secret.Reveal()) < scrub.MinLength:
		return fmt.Sprintf("the secret of %s is too short to search for, "+
			"so an origin that echoes it gives it to the sandbox; "+
			"use one of %d letters and digits or more", credential, scrub.StrongLength)
	case !scrub.IsStrong(secret.Reveal()):
		return fmt.Sprintf("the secret of %s is short: "+
			"the same text is overwritten in any download from a brokered host, "+
			"and requests are not searched for it; use one of %d letters and digits or more",
			credential, scrub.StrongLength)
	}
	return ""
}
