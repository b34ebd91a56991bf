package vaultprovider

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/internal/source"
)

const (
	// A stored secret has no end of its own. It is read again after storedRefresh,
	// and if that fails it is used until storedLifetime.
	storedRefresh  = time.Minute
	storedLifetime = 5 * time.Minute
	// transientLifetime is for what an engine other than KV returns with no lease or lifetime, such as a one-time code.
	transientLifetime = time.Second
	// uselessMintPause follows a mint that was of no use, as with a misspelt field. The gateway may
	// lack the right to revoke it, and a sandbox in a loop must not pile them up.
	uselessMintPause = time.Minute
)

// A cachedError is a failure that is repeated for a while without asking Vault.
type cachedError struct {
	err   error
	until time.Time
}

// A secretPath fetches one field at one path.
type secretPath struct {
	session     *session
	credential  string
	path, field string
	// write is a JSON object to post to path, or empty to read it.
	write string

	// dataPath sets these three from the path's mount.
	resolved      atomic.Pointer[string]
	isKV          atomic.Bool
	isOtherEngine atomic.Bool // both are false while the mount is unknown

	paused atomic.Pointer[cachedError]
}

// isStored reports whether the path is under a KV mount. An engine that Vault does not name may mint.
func (p *secretPath) isStored(ctx context.Context) (bool, error) {
	if p.resolved.Load() == nil {
		token, err := p.session.token(ctx)
		if err == nil {
			_, err = p.dataPath(ctx, token.token)
		}
		if errors.Is(err, errDeadToken) && token != nil {
			token.markGone()
		}
		if err != nil {
			return false, fmt.Errorf("vault path %s: %w", p.path, err)
		}
	}
	return p.isKV.Load(), nil
}

// fetch is the path's [source.Fetch].
func (p *secretPath) fetch(ctx context.Context) (*source.Lease, error) {
	lease, err := p.fetchOnce(ctx)
	// A dead token has minted nothing, so this is the one failure to try again.
	if lease == nil && errors.Is(err, errDeadToken) {
		lease, err = p.fetchOnce(ctx)
	}
	if err == nil {
		return lease, nil
	}
	if errors.Is(err, errRejected) && strings.HasPrefix(p.path, "identity/oidc/token/") {
		err = source.Withdrawn("it was refused; the role must exist, " +
			"and the token must have an entity, which a root token lacks")
	}
	path := p.path
	if resolved := p.resolved.Load(); resolved != nil {
		path = *resolved
	}
	return lease, fmt.Errorf("vault path %s: %w", path, err)
}

func (p *secretPath) fetchOnce(ctx context.Context) (*source.Lease, error) {
	if paused := p.paused.Load(); paused != nil && !source.IsPast(paused.until) {
		return nil, paused.err
	}
	token, err := p.session.token(ctx)
	if err != nil {
		return nil, err
	}
	requested := time.Now()
	r, err := p.request(ctx, token.token)
	if errors.Is(err, errDeadToken) {
		token.markGone()
	}
	if err != nil {
		return nil, err
	}
	c := p.session.server.client
	switch {
	case r.LeaseID != "":
		return p.mintedLease(ctx, r, token, c.leaseGrant(token, r, requested))
	case r.Auth != nil:
		minted, err := c.tokenGrant(token, r.Auth, requested)
		if err != nil {
			return nil, err
		}
		return p.mintedLease(ctx, r, token, minted)
	}
	return p.storedLease(r, requested)
}

// storedLease returns the lease for a reply that has nothing to renew or revoke.
func (p *secretPath) storedLease(r reply, requested time.Time) (*source.Lease, error) {
	lease := &source.Lease{Field: r.field}
	// Identity tokens have no lease, and give their lifetime here.
	lifetime := secondsIn(r.Data, "ttl")
	switch {
	case lifetime <= 0 && p.isOtherEngine.Load():
		lease.Expires = time.Now().Add(transientLifetime)
	case lifetime > 0 && lifetime*9/10 < storedLifetime && r.Data["metadata"] == nil:
		lease.Refresh = requested.Add(lifetime * 2 / 3)
		lease.Expires = requested.Add(lifetime * 9 / 10)
	default:
		lease.Refresh = requested.Add(storedRefresh)
		lease.Expires = requested.Add(storedLifetime)
	}
	var err error
	lease.Secret, err = r.field(p.field)
	if err != nil {
		return lease, source.AsWithdrawn(err)
	}
	return lease, nil
}

// mintedLease returns the lease for a grant that token has minted. It revokes one that cannot be used.
func (p *secretPath) mintedLease(ctx context.Context, r reply, token, minted *grant) (*source.Lease, error) {
	lease := &source.Lease{Field: r.field, Renewal: minted, Revoke: p.session.revoker(minted)}
	trackErr := p.session.track(p.credential, minted)
	// Even a lease that is of no use is cut short first, in case it cannot be revoked.
	maintainErr := p.session.maintain(ctx, token, minted)
	var fieldErr error
	lease.Secret, fieldErr = r.field(p.field)
	err := cmp.Or(fieldErr, trackErr, maintainErr)
	if err == nil {
		return lease, nil
	}
	p.paused.Store(&cachedError{err, time.Now().Add(uselessMintPause)})
	if revokeErr := minted.revoke(ctx); revokeErr != nil {
		p.session.maintainer.revokeLater(minted)
		return lease, err
	}
	return nil, err
}

// request reads the path, or posts to it.
func (p *secretPath) request(ctx context.Context, token source.Secret) (reply, error) {
	c := p.session.server.client
	if p.write != "" {
		return c.call(ctx, token, p.path, json.RawMessage(p.write))
	}
	path, err := p.dataPath(ctx, token)
	if err != nil {
		return reply{}, err
	}
	return c.call(ctx, token, path, nil)
}

// dataPath returns the path to read. It puts data/ into a path under a KV version 2 mount, as
// "vault kv get" does, unless the path has that already.
func (p *secretPath) dataPath(ctx context.Context, token source.Secret) (string, error) {
	if path := p.resolved.Load(); path != nil {
		return *path, nil
	}
	path := p.path
	mount, err := p.session.server.client.call(ctx, token, "sys/internal/ui/mounts/"+path, nil)
	if isRefusal(err) {
		return path, nil
	}
	if err != nil {
		return "", err
	}
	engine := source.Member[string](mount.Data, "type")
	isKV := engine == "kv" || engine == "generic"
	p.isKV.Store(isKV)
	p.isOtherEngine.Store(engine != "" && !isKV)
	prefix, rest, isUnderMount := cutMount(path, source.Member[string](mount.Data, "path"))
	isVersion2 := source.Member[map[string]string](mount.Data, "options")["version"] == "2"
	if isUnderMount && isVersion2 && !strings.HasPrefix(rest, "data/") {
		path = prefix + "data/" + rest
	}
	p.resolved.Store(&path)
	return path, nil
}

// cutMount splits path after its mount, which ends in a slash. Vault may report the mount with namespaces in front
// that the path leaves to VAULT_NAMESPACE. Like Vault's CLI, this drops leading segments until the mount fits.
func cutMount(path, mount string) (prefix, rest string, found bool) {
	for mount != "" {
		if rest, ok := strings.CutPrefix(path, mount); ok {
			return mount, rest, true
		}
		_, mount, _ = strings.Cut(mount, "/")
	}
	return "", path, false
}
