package source

import (
	"context"
	"crypto/tls"
	"time"

	"golang.org/x/crypto/ssh"
)

// MaxLifetime keeps a huge lifetime from overflowing, and stands for one that is endless.
const MaxLifetime = 365 * 24 * time.Hour

// A Lease is a secret and the terms on which it may be used.
type Lease struct {
	// Secret is zero only for a key that stays in an SSH agent, and for a certificate without its key.
	Secret Secret
	// Signers is set for an SSH key. Package sshkey describes it.
	Signers func(context.Context) ([]ssh.Signer, error)
	// Certificate is set for a client certificate, or for either half of one. Package clientcert describes it.
	Certificate func() *tls.Certificate
	// Field, if set, returns another member of the reply or file that Secret is from.
	Field func(name string) (Secret, error)
	// Refresh is when to fetch a successor, and Expires when to stop using this lease.
	// The zero time is never.
	Refresh, Expires time.Time
	// Guessed says that the secret may stay valid past Expires, and so is still to be revoked then.
	Guessed bool
	// Renewal, if set, has further terms, which move as the source renews the secret.
	Renewal Renewal
	// Changed, if set, reports whether the source now holds something else.
	Changed func() bool
	// Revoke, if set, ends the secret's validity.
	Revoke func(context.Context) error
	// Revocation, if set, returns the record with which a [Revoker] in another process does what
	// Revoke does. It is a function so that printing a Lease shows no secret.
	Revocation func() (record any)
}

// A Renewal has the terms of a lease that its source renews in the background.
type Renewal interface {
	// End returns when the lease expires unless it is renewed. The zero time is never.
	End() time.Time
	// Due reports whether it is time to fetch a successor, because renewal is running out.
	Due() bool
}

// End returns when the lease expires unless it is renewed. The zero time is never.
func (l *Lease) End() time.Time {
	if l.Renewal == nil {
		return l.Expires
	}
	return Earlier(l.Expires, l.Renewal.End())
}

// Expired reports whether the lease's time is up.
func (l *Lease) Expired() bool { return IsPast(l.End()) }

// Live reports whether the secret may be used now. A nil Lease is not live.
func (l *Lease) Live() bool {
	if l == nil || l.Expired() {
		return false
	}
	return l.Changed == nil || !l.Changed()
}

// Due reports whether it is time to fetch a successor.
func (l *Lease) Due() bool { return IsPast(l.Refresh) || (l.Renewal != nil && l.Renewal.Due()) }

// UsableLifetime shortens a lifetime by a margin for a request that is on its way when it ends.
func UsableLifetime(lifetime time.Duration) time.Duration {
	return lifetime - min(lifetime/10, time.Minute)
}

// Earlier returns the earlier of two times, where the zero time is never.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// IsPast reports whether t has come, where the zero time is never. It asks both clocks: the
// monotonic one stands still while a laptop sleeps, and the wall clock can be set back.
func IsPast(t time.Time) bool {
	if t.IsZero() {
		return false
	}
	now := time.Now()
	return !now.Before(t) || !now.Round(0).Before(t)
}
