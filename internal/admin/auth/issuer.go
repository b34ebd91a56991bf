package auth

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"

	"github.com/exeat/exeat/internal/upstream"
)

const (
	// keyLifetime is how long a key is trusted after its issuer has withdrawn it.
	keyLifetime = 15 * time.Minute
	// fetchPause is the least time between two fetches from one issuer, since an
	// unauthenticated caller can cause one. Within it, tokens get the last fetch's answer.
	fetchPause = 10 * time.Second
)

// An issuer caches the signing keys of one OIDC provider.
type issuer struct {
	url    string
	client *http.Client
	known  atomic.Pointer[keySet]

	// fetchLock is a mutex that a caller can stop waiting for. It is held while fetching, and guards
	// the fields below. A token whose key is known never waits for it.
	fetchLock    chan struct{}
	lastFetch    time.Time
	lastFetchErr error
}

type keySet struct {
	keys    []jose.JSONWebKey
	expires time.Time
}

func newIssuer(url string) *issuer {
	return &issuer{url: url, client: newClient(upstream.Dialer{}), fetchLock: make(chan struct{}, 1)}
}

// keys returns the keys that may have signed a token with this kid and alg. It fetches them if it knows none.
func (i *issuer) keys(ctx context.Context, id, algorithm string) ([]jwt.VerificationKey, error) {
	if keys := i.known.Load().find(id, algorithm); keys != nil {
		return keys, nil
	}
	err := i.refresh(ctx)
	if keys := i.known.Load().find(id, algorithm); keys != nil {
		return keys, nil
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w; try again, or check that the gateway can reach %s", ErrUnavailable, err, i.url)
	}
	return nil, errors.New(
		"the token's key is not one that its issuer publishes; if the key is new, try again in 10 seconds")
}

// refresh fetches the keys, unless that was tried within fetchPause. Then it returns that attempt's error.
func (i *issuer) refresh(ctx context.Context) error {
	select {
	case i.fetchLock <- struct{}{}:
		defer func() { <-i.fetchLock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if time.Since(i.lastFetch) < fetchPause {
		return i.lastFetchErr
	}
	// All callers share the result, so one that hangs up must not cancel the fetch.
	keys, err := i.fetch(context.WithoutCancel(ctx))
	i.lastFetch = time.Now()
	i.lastFetchErr = err
	if err == nil {
		i.known.Store(&keySet{keys: keys, expires: i.lastFetch.Add(keyLifetime)})
	}
	return err
}

// find returns the keys that fit a token's kid and alg. A set that is nil or has expired has none.
func (s *keySet) find(id, algorithm string) (keys []jwt.VerificationKey) {
	if s == nil || !time.Now().Before(s.expires) {
		return nil
	}
	for _, key := range s.keys {
		if (id == "" || key.KeyID == id) && (key.Algorithm == "" || key.Algorithm == algorithm) {
			keys = append(keys, key.Key)
		}
	}
	return keys
}
