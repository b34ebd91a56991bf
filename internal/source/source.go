// Package source defines what a kind of secret source is to the policy's loader and to the broker.
// Each kind is a package below this one that declares a [Kind], with both its syntax and its behaviour,
// and has one line in the table of package kinds.
//
// Every program that imports package rules links all the kinds. A kind must therefore not import a
// large library; package vault shows how to keep one out.
//
// No error from a source quotes a secret, or a reply that might hold one, so each may be logged.
package source

import (
	"context"
	"errors"
	"time"

	"github.com/exeat/exeat/rules/credentials"
)

// A Provider opens the sources of one kind for one task. It may also implement [Revoker],
// [KeyReader] and [ConflictChecker].
type Provider interface {
	// Open checks spec, and returns its source. It must not use the network or mint anything,
	// since the policy may yet be dropped.
	Open(spec credentials.Source, host Host) (Source, error)
}

// A Source gives the leases of one secret.
type Source struct {
	// Fetch gets a new lease. Its calls do not overlap.
	Fetch Fetch
	// IsLocal says that Fetch needs none of the gateway's connections and leaves nothing to revoke. Such a
	// source is read when it is opened, so that a missing secret stops a task before it starts.
	IsLocal bool
	// IsStored, if set, reports whether Fetch would only read a secret that exists already. The
	// broker reads such a secret ahead of its use, so that it is scrubbed from the start.
	IsStored func(context.Context) (bool, error)
	// Timeout, if set, is how long a fetch may take and requests wait for it, in place of the usual few seconds.
	Timeout time.Duration
	// MaxRetryPause, if set, has the pause after a failed fetch double each time, up to this length.
	MaxRetryPause time.Duration
	// Stop, if set, cuts short a fetch that is under way. It is called when no more are wanted.
	Stop func()
	// Locate, if set, tells a [KeyReader] in another process where to find this secret again.
	// The default is [LocatorOf].
	Locate func(Secret) Locator
}

// A Fetch gets a new lease. With an error it may still return a lease, which is good only for revoking.
type Fetch func(context.Context) (*Lease, error)

// A Host is what the broker offers to a [Provider] while that opens one source.
type Host interface {
	// Credential returns the name under which the source's events are recorded.
	Credential() string
	// Tracker returns the task's tracker, which may be nil. The broker itself tracks each lease
	// that has a [Lease.Revocation].
	Tracker() *Tracker
	// NewScrubList returns a function that has secrets scrubbed which are not the lease's own.
	NewScrubList() func(Secret)
	// OpenKey opens a secret that this source mints with. It returns nil for the zero key.
	// Role names the key in errors and events; see also [RolePrivateKey].
	OpenKey(key credentials.Source, role string) (*Key, error)
	// Session returns the session that the task's sources of this kind share. It calls begin if
	// there is none yet.
	Session(begin func() (Session, error)) (Session, error)
}

// RolePrivateKey is the role of a key that signs. Only such a key may have line breaks.
const RolePrivateKey = "key"

// A Key is a secret that another secret is minted with. The broker caches, scrubs and revokes it.
type Key struct {
	// Get returns the key's current value.
	Get func(context.Context) (Secret, error)
	// IsLocal and Locate are those of the key's [Source]. Locate is never nil.
	IsLocal bool
	Locate  func(Secret) Locator
}

// A Session is a task's login at a server, which it needs until its leases are revoked.
// A session that has fetched nothing needs no closing.
type Session interface {
	// Credential returns the name under which the session's events are recorded.
	Credential() string
	// Activate is called each time that a policy which uses the session comes into force.
	Activate()
	// Revoke ends the login. It may be called again after a failure.
	Revoke(ctx context.Context) error
	// Close hands over whatever is not yet revoked to an owner that outlasts the task.
	Close()
}

// A ConflictChecker is a [Provider] whose sources cannot all be in one policy.
type ConflictChecker interface {
	// CheckConflict refuses spec if it cannot be used beside other, which is of the same kind.
	CheckConflict(spec, other credentials.Source) error
}

// A Withdrawn error says that the source works, and no longer gives the secret. The broker then
// drops its lease, whereas it goes on using a live lease through any other error.
type Withdrawn string

func (w Withdrawn) Error() string { return string(w) }

// IsWithdrawn reports whether err is or wraps a [Withdrawn].
func IsWithdrawn(err error) bool { return errors.As(err, new(Withdrawn)) }

// AsWithdrawn marks err as [Withdrawn], and keeps its text and what it wraps.
func AsWithdrawn(err error) error { return markedError{err, Withdrawn("")} }

// A markedError has the text of an error, and also matches a mark.
type markedError struct {
	error
	mark error
}

func (e markedError) Unwrap() []error { return []error{e.error, e.mark} }

// A StoreError is a failure of the gateway's own store, as opposed to one of the secret's source.
type StoreError struct{ Err error }

func (e StoreError) Error() string { return e.Err.Error() }
func (e StoreError) Unwrap() error { return e.Err }
