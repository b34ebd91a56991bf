package broker

import (
	"crypto/sha256"
	"fmt"

	"github.com/exeat/exeat/broker/internal/scrub"
	"github.com/exeat/exeat/rules"
)

// A TokenStore keeps a task's issued tokens for its other brokers: those at the other gateways of
// a fleet, and the one after a restart. They pass what it has to [Broker.LearnTokens].
type TokenStore interface {
	// AddTokens returns once every other broker that serves the task has learnt the tokens.
	AddTokens(tokens []StoredToken) error
}

// A StoredToken is an issued token in the form that a [TokenStore] keeps. It holds the secret,
// so the store must encrypt it.
type StoredToken struct {
	Placeholder string `json:"placeholder"`
	Token       string `json:"token"`
	// Audience is the storage that the token is for, if it is not for its service.
	Audience string `json:"audience,omitempty"`
	// Credential is the name of the one that it was issued for, and Service a digest of its service.
	Credential string `json:"credential"`
	Service    string `json:"service"`
	// Number is set by the store, and rises with each of the task's tokens.
	Number int64 `json:"-"`
}

// Format keeps the token from being printed.
func (t StoredToken) Format(state fmt.State, _ rune) {
	_, _ = fmt.Fprint(state, "a token issued for ", t.Credential)
}

func (k serviceKey) digest() string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(k.name+"\x00"+k.route)))
}

// LearnTokens takes tokens that another broker of the task has kept. It passes over those that it has.
// Calls must not overlap.
func (b *Broker) LearnTokens(tokens []StoredToken) {
	if len(tokens) == 0 {
		return
	}
	credentials := map[string]*credential{}
	snap := b.snapshot.Load()
	for key, c := range snap.certificates {
		credentials[key.digest()] = c.asCredential
	}
	for key, all := range snap.credentials {
		credentials[key.digest()] = all[0]
	}
	for _, token := range tokens {
		c := credentials[token.Service]
		if c == nil {
			// This credential is in no snapshot, so the token is hidden from the sandbox and never sent.
			c = &credential{allNames: token.Credential}
		}
		b.addToken(token, c)
		b.lastLearnt.Store(token.Number)
	}
}

// LastLearntToken returns the number of the last token that [Broker.LearnTokens] was given.
func (b *Broker) LastLearntToken() int64 { return b.lastLearnt.Load() }

// addToken has a token scrubbed, and swapped for its placeholder. Past a bound it forgets those
// that were used longest ago.
func (b *Broker) addToken(stored StoredToken, by *credential) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.issued.Contains(stored.Placeholder) {
		return
	}
	isFull := func() bool { return b.issued.Len() >= maxIssued || b.issuedBytes+len(stored.Token) > maxIssuedBytes }
	for b.issued.Len() > 0 && isFull() {
		_, oldest, _ := b.issued.RemoveOldest()
		b.issuedBytes -= len(oldest.reveal())
	}
	token := issuedToken{reveal: func() string { return stored.Token }, by: by, audience: stored.Audience}
	b.issued.Add(stored.Placeholder, token)
	b.issuedBytes += len(stored.Token)
	b.addSecrets([]scrub.Secret{token.forScrubbing()})
}

func (t issuedToken) forScrubbing() scrub.Secret {
	return scrub.Secret{Name: t.by.allNames, Value: t.reveal()}
}

func errTokenUnstored() error {
	return &rules.Refusal{
		Reason:  rules.CredentialUnavailable,
		Message: "the answer holds a token, which the gateway could not put into its store",
		Hint:    "send the request again; the cause is in the gateway's audit log",
	}
}
