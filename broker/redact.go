package broker

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/exeat/exeat/broker/internal/scrub"
	"github.com/exeat/exeat/internal/dotenv"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/kinds"
)

// HasKeyShape reports whether text has something with the shape of a well-known vendor's keys.
func HasKeyShape(text string) bool { return scrub.Set{}.WithKeys().Contains([]byte(text)) }

// Redact returns text as the sandbox may see it. Each secret that the broker has read is replaced
// with its placeholder. One that has none, or that is encoded, is overwritten with X's.
func (b *Broker) Redact(text string) string {
	replacements := b.redactions()
	// The longest go first, since one secret may be part of another.
	order := slices.SortedFunc(maps.Keys(replacements), func(a, b string) int {
		return cmp.Or(len(b)-len(a), strings.Compare(a, b))
	})
	var redact func(text string, rest []string) string
	redact = func(text string, rest []string) string {
		if len(rest) == 0 {
			return b.scrubSet().String(text)
		}
		parts := strings.Split(text, rest[0])
		for i, part := range parts {
			parts[i] = redact(part, rest[1:])
		}
		return strings.Join(parts, replacements[rest[0]])
	}
	return redact(text, order)
}

// redactions maps each text that Redact replaces to its replacement.
func (b *Broker) redactions() map[string]string {
	snap := b.snapshot.Load()
	replacements := map[string]string{}
	for cache, placeholder := range snap.placeholdersByCache() {
		for _, secret := range b.remembered(&cache.history) {
			value := secret.Reveal()
			// Two sources may have the same secret, and the result must not depend on their order.
			if len(value) >= scrub.MinLength {
				replacements[value] = max(replacements[value], placeholder)
			}
		}
	}
	// A client that loads AWS keys from a file sends their other parts, and X's would be a foreign key.
	for _, c := range snap.allCredentials() {
		id, sessionToken := c.awsParts()
		if len(id) >= scrub.MinLength {
			replacements[id] = max(replacements[id], c.placeholder)
		}
		if len(sessionToken) >= scrub.MinLength {
			replacements[sessionToken] = ""
		}
	}
	// A placeholder may start as its secret does, and is not to be overwritten for that.
	for _, placeholder := range snap.placeholders {
		replacements[placeholder] = placeholder
	}
	return replacements
}

// RedactDotenv is [Broker.Redact] for the text of the dotenv file that the policy names as path. It also
// replaces each field that the policy takes, since a search misses a value that is short, is written with
// escapes, or is overridden by a later line.
func (b *Broker) RedactDotenv(path, text string) (string, error) {
	for field, placeholder := range b.snapshot.Load().fieldsOf(path) {
		value := cmp.Or(placeholder, strings.Repeat("X", scrub.StrongLength))
		text = dotenv.Replace(text, field, value)
		if got, err := dotenv.Value(text, field); err != nil || got != value {
			return "", fmt.Errorf("%s: %s cannot be hidden from the sandbox; put it on a line of its own", path, field)
		}
	}
	return b.Redact(text), nil
}

// fieldsOf maps each field that the policy takes from a file to its placeholder. That is empty for a
// key that a source mints with, and for a credential that has none.
func (snap *snapshot) fieldsOf(path string) map[string]string {
	placeholders := snap.placeholdersByCache()
	fields := map[string]string{}
	for id, cache := range snap.caches {
		for _, input := range kinds.All.Inputs(id.spec) {
			if input.File != path || input.Field == "" {
				continue
			}
			var placeholder string
			if input.Field == id.spec.Field {
				placeholder = placeholders[cache]
			}
			fields[input.Field] = max(fields[input.Field], placeholder)
		}
	}
	return fields
}

// awsParts returns what goes with the secret key of a SigV4 credential, if that has been read.
func (c *credential) awsParts() (id, sessionToken string) {
	c.cache.mu.Lock()
	lease := c.cache.current
	c.cache.mu.Unlock()
	if c.signer == nil || lease == nil {
		return "", ""
	}
	keyID, token, err := source.AWSParts(lease, c.Source.AWS)
	if err != nil {
		return "", ""
	}
	if token == nil {
		return keyID.Reveal(), ""
	}
	return keyID.Reveal(), token.Reveal()
}

// placeholdersByCache returns what stands in for the secrets of each cache that has a placeholder.
func (snap *snapshot) placeholdersByCache() map[*leaseCache]string {
	placeholders := map[*leaseCache]string{}
	for _, c := range snap.allCredentials() {
		placeholder := c.placeholder
		if c.signer != nil {
			placeholder = snap.placeholders[c.Placeholder.SecretKeyEnv()]
		}
		if placeholder != "" {
			placeholders[c.cache] = max(placeholders[c.cache], placeholder)
		}
	}
	return placeholders
}
