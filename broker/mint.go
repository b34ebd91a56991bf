package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/exeat/exeat/broker/internal/source"
	"github.com/exeat/exeat/rules"
)

func (b *Broker) openOAuth2(s rules.Source, name string) (source.Fetch, error) {
	for other := range b.holders {
		if o := other.OAuth2; o.RefreshToken.Kind != "" && o.RefreshToken == s.OAuth2.RefreshToken && (o.Keep == "" || o.Keep != s.OAuth2.Keep) {
			return nil, errors.New("another service mints from the same refresh token, and each would spend it; give both the same keep")
		}
	}
	secret, secretErr := b.openKey(s.OAuth2.ClientSecret, name, "client_secret")
	refresh, refreshErr := b.openKey(s.OAuth2.RefreshToken, name, "refresh_token")
	key, keyErr := b.openKey(s.OAuth2.Key, name, privateKey)
	if err := errors.Join(secretErr, refreshErr, keyErr); err != nil {
		return nil, err
	}
	keys := source.OAuth2Keys{ClientSecret: secret, RefreshToken: refresh, PrivateKey: key}
	return source.OAuth2(s.Location, s.OAuth2, keys, b.rememberer())
}

func (b *Broker) openGitHubApp(s rules.Source, name string) (source.Fetch, error) {
	key, err := b.openKey(s.GitHubApp.Key, name, privateKey)
	if err != nil {
		return nil, err
	}
	return source.GitHubApp(s.Location, s.GitHubApp, key, b.rememberer())
}

// privateKey is the role of a key that signs.
const privateKey = "key"

// openKey gives a key a holder, so that it is cached, scrubbed and revoked like
// any secret. It returns nil for the zero Key.
func (b *Broker) openKey(key rules.Key, name, role string) (source.Key, error) {
	if key.Kind == "" {
		return nil, nil
	}
	// A private key must never be found by a credential that would send it.
	id := key.Source()
	id.Kind += rules.SourceKind(" " + role)
	h := b.holders[id]
	if h == nil {
		fetch, err := b.open(key.Source(), name)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", role, err)
		}
		if role == privateKey {
			fetch = source.PrivateKey(fetch)
		}
		if h, err = b.hold(key.Kind, name+"."+role, fetch); err != nil {
			return nil, fmt.Errorf("%s: %w", role, err)
		}
		b.holders[id] = h
	}
	return func(ctx context.Context) (source.Secret, error) {
		lease, err := h.lease(ctx)
		if err != nil {
			return source.Secret{}, fmt.Errorf("%s: %w", role, err)
		}
		return lease.Secret, nil
	}, nil
}
