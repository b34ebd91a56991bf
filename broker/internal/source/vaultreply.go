package source

import (
	"context"
	"errors"
	"time"
)

// tokenGrant is for the auth block of a reply to a call that parent made.
func (c vaultClient) tokenGrant(parent *grant, auth object, asked time.Time) (*grant, error) {
	token, err := auth.field("client_token")
	if err != nil {
		return nil, errors.New("the reply holds no token")
	}
	g := newGrant(parent, asked, seconds(member[int64](auth, "lease_duration")))
	if g.token = token; member[bool](auth, "orphan") {
		g.parent = nil
	}
	// A renewal would spend one of a counted token's uses.
	if member[bool](auth, "renewable") && member[int](auth, "num_uses") == 0 {
		g.extend = c.tokenExtender(token)
	}
	// A batch token has no accessor, and cannot be revoked.
	if accessor := member[string](auth, "accessor"); accessor != "" {
		g.claim = Claim{Vault: c.place, Accessor: accessor}
		g.cancel = func(ctx context.Context) error {
			_, err := c.call(ctx, token, "auth/token/revoke-self", object{})
			if errors.Is(err, errDenied) && parent != nil {
				_, err = c.call(ctx, parent.token, "auth/token/revoke-accessor", map[string]string{"accessor": accessor})
				if isGone(err) && g.parent == nil {
					return errDenied // the end of its maker is not an orphan's
				}
			}
			return err
		}
	}
	return g, nil
}

func (c vaultClient) tokenExtender(token Secret) func(context.Context, time.Duration) (time.Duration, error) {
	return func(ctx context.Context, want time.Duration) (time.Duration, error) {
		r, err := c.call(ctx, token, "auth/token/renew-self", map[string]any{"increment": int64(want.Seconds())})
		return seconds(member[int64](r.Auth, "lease_duration")), err
	}
}

// leaseGrant is for a reply with a lease id, to a call that parent made.
func (c vaultClient) leaseGrant(parent *grant, r reply, asked time.Time) *grant {
	id := r.LeaseID
	g := newGrant(parent, asked, seconds(r.LeaseDuration))
	g.claim = Claim{Vault: c.place, Lease: id}
	g.cancel = func(ctx context.Context) error {
		_, err := c.call(ctx, parent.token, "sys/leases/revoke", map[string]string{"lease_id": id})
		return err
	}
	if r.Renewable {
		g.extend = func(ctx context.Context, want time.Duration) (time.Duration, error) {
			renewed, err := c.call(ctx, parent.token, "sys/leases/renew", map[string]any{"lease_id": id, "increment": int64(want.Seconds())})
			return seconds(renewed.LeaseDuration), err
		}
	}
	return g
}
