package broker

import (
	"context"
	"errors"
	"time"

	"github.com/exeat/exeat/rules"
)

// A Journal keeps debts where a later process finds them. Its methods are called
// from many goroutines at once.
type Journal interface {
	// Owe is durable when it returns. A debt with a known ID replaces the earlier one.
	Owe(d Debt) error
	// Settle forgets a debt. The ID may be one that it does not know.
	Settle(id string)
}

// A Debt is a revocation that is still to be made. Only Sealed can hold a secret.
type Debt struct {
	ID, Credential string
	// Until is when to give up, as the secret has surely expired.
	Until  time.Time
	Sealed []byte
}

// ErrHopeless marks a failure of [Collect] that no later try will mend.
var ErrHopeless = errors.New("the revocation can never succeed")

// Collect revokes what an earlier process owed.
func Collect(context.Context, *Vault, [32]byte, Debt) error { return errors.ErrUnsupported }

// Prepare readies a new policy.
func (b *Broker) Prepare(*rules.Policy) (commit func(), err error) { return nil, errors.ErrUnsupported }

// Leases counts the live leases.
func (b *Broker) Leases() int { return 0 }

// Health asks the server how it is.
func (v *Vault) Health(context.Context) (used bool, err error) { return false, nil }
