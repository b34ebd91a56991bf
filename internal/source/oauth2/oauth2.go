// Package oauth2 is the source of OAuth2 access tokens, by the grants for client credentials and
// refresh tokens (RFC 6749) and for JWTs (RFC 7523).
//
// It does not use golang.org/x/oauth2. That library discards a reply with no access token or with an
// odd expires_in, and with it the successor of a refresh token that the server has just spent.
// It also signs JWTs only with RSA, and cannot revoke.
package oauth2

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/tokenendpoint"
	"github.com/exeat/exeat/internal/upstream"
	"github.com/exeat/exeat/rules/credentials"
)

const (
	// unstatedLifetime is assumed of a token that comes without expires_in.
	unstatedLifetime = 5 * time.Minute
	// refreshTimeout bounds an exchange that spends a refresh token.
	refreshTimeout = 10 * time.Second
)

// provider implements [source.Provider], [source.Revoker] and [source.ConflictChecker].
// Rotated refresh tokens go to the policy's keep file, or else to RefreshTokens, or else into StateDir.
type provider struct{ source.Environment }

// A minter gets the access tokens of one source.
type minter struct {
	dialer   upstream.Dialer
	tokenURL string
	spec     Settings
	// Each key that the grant does without is nil.
	clientSecret, refreshToken, privateKey *source.Key
	// scrub takes the secrets, other than access tokens, that the minter makes or is given.
	scrub    func(source.Secret)
	rotation rotation
}

// Open returns the source for the token endpoint that spec names.
func (p provider) Open(spec credentials.Source, host source.Host) (source.Source, error) {
	settings := source.SettingsOf[Settings](spec)
	clientSecret, secretErr := host.OpenKey(settings.ClientSecret, "client_secret")
	refreshToken, refreshErr := host.OpenKey(settings.RefreshToken, "refresh_token")
	privateKey, keyErr := host.OpenKey(settings.Key, source.RolePrivateKey)
	if err := errors.Join(secretErr, refreshErr, keyErr); err != nil {
		return source.Source{}, err
	}
	m := &minter{
		dialer:       p.Dialer,
		tokenURL:     spec.Location,
		spec:         settings,
		clientSecret: clientSecret,
		refreshToken: refreshToken,
		privateKey:   privateKey,
		scrub:        host.NewScrubList(),
		rotation: rotation{
			keep:     settings.Keep,
			shared:   p.RefreshTokens,
			stateDir: p.StateDir,
			tokenURL: spec.Location,
			clientID: settings.ClientID,
		},
	}
	if err := m.rotation.checkKeep(m.scrub); err != nil {
		return source.Source{}, err
	}
	if refreshToken != nil && refreshToken.IsLocal {
		// The first fetch reports a failure.
		if first, err := refreshToken.Get(context.Background()); err == nil {
			m.rotation.scrubSaved(first, m.scrub)
		}
	}
	return source.Source{Fetch: m.fetch}, nil
}

// CheckConflict refuses two sources with one refresh token, unless they store its successors together.
func (p provider) CheckConflict(spec, other credentials.Source) error {
	own := source.SettingsOf[Settings](spec)
	others := source.SettingsOf[Settings](other)
	if own.RefreshToken.Kind == "" || others.RefreshToken != own.RefreshToken {
		return nil
	}
	isStored := own.Keep != "" || p.StateDir != ""
	if !isStored || others.Keep != own.Keep {
		return errors.New("another service mints from the same refresh token, and each would spend it; " +
			"give both the same keep")
	}
	return nil
}

func (m *minter) fetch(ctx context.Context) (*source.Lease, error) {
	lease, err := m.mint(ctx)
	if err != nil {
		withoutQuery, _, _ := strings.Cut(m.tokenURL, "?")
		err = fmt.Errorf("oauth2 at %s: %w", withoutQuery, err)
	}
	return lease, err
}

// mint asks for a token by the grant that the source's keys select.
func (m *minter) mint(ctx context.Context) (*source.Lease, error) {
	form, _ := url.ParseQuery(m.spec.Form) // The policy's loader has encoded it.
	if m.spec.Scope != "" {
		form.Set("scope", m.spec.Scope)
	}
	switch {
	case m.refreshToken != nil:
		return m.refresh(ctx, form)
	case m.privateKey != nil:
		assertion, err := tokenendpoint.SignAssertion(ctx, m.privateKey, m.spec.KeyID, m.claims(time.Now()))
		if err != nil {
			return nil, err
		}
		m.scrub(assertion)
		form.Set("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer")
		form.Set("assertion", assertion.Reveal())
	default:
		form.Set("grant_type", "client_credentials")
	}
	lease, _, err := m.exchange(ctx, form)
	return lease, err
}

func (m *minter) claims(now time.Time) jwt.MapClaims {
	issued := now.Add(-tokenendpoint.ClockDrift)
	claims := jwt.MapClaims{
		"iss": m.spec.Issuer,
		"sub": cmp.Or(m.spec.Subject, m.spec.Issuer),
		"aud": cmp.Or(m.spec.Audience, m.tokenURL),
		"iat": issued.Unix(),
		"exp": issued.Add(tokenendpoint.AssertionLifetime).Unix(),
		"jti": rand.Text(),
	}
	// Google reads the scope here, and not in the form.
	if m.spec.Scope != "" {
		claims["scope"] = m.spec.Scope
	}
	return claims
}

// refresh spends the newest refresh token, and saves its successor, under the lock of its family.
func (m *minter) refresh(ctx context.Context, form url.Values) (*source.Lease, error) {
	first, err := m.refreshToken.Get(ctx)
	if err != nil {
		return nil, err
	}
	lock, err := m.rotation.lock(ctx, first)
	if err != nil {
		return nil, fmt.Errorf("the refresh token was not used: %w", err)
	}
	defer lock.Unlock()
	// To hang up on the exchange would spend the token and lose its successor.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), refreshTimeout)
	defer cancel()
	token, err := m.rotation.newest(lock, first)
	if err != nil {
		return nil, err
	}
	m.scrub(token)
	form.Set("grant_type", "refresh_token")
	form.Set("refresh_token", token.Reveal())
	lease, reply, err := m.exchange(ctx, form)
	// The old token is spent even if the rest of the reply is of no use.
	next, nextErr := reply.Secret("refresh_token")
	if reply.OK() && nextErr == nil {
		saveErr := m.rotation.save(lock, first, next)
		err = errors.Join(err, saveErr)
	}
	return lease, err
}

// exchange posts the form to the token endpoint, exactly once. It returns the reply also with an error.
func (m *minter) exchange(ctx context.Context, form url.Values) (*source.Lease, tokenendpoint.Reply, error) {
	c, err := m.client(ctx)
	if err != nil {
		return nil, tokenendpoint.Reply{}, err
	}
	requested := time.Now()
	reply, err := c.post(ctx, m.tokenURL, form)
	if err != nil {
		return nil, reply, err
	}
	// Some servers refuse with status 200.
	if !reply.OK() || reply.Text("error") != "" {
		return nil, reply, explain(reply)
	}
	for _, name := range []string{"refresh_token", "id_token"} {
		if other, err := reply.Secret(name); err == nil {
			m.scrub(other)
		}
	}
	token, err := reply.Secret("access_token")
	if err != nil {
		return nil, reply, err
	}
	lifetime, err := lifetimeOf(reply)
	lease := reply.Lease(token, requested, lifetime)
	lease.Guessed = reply.Body["expires_in"] == nil
	if m.spec.RevokeURL != "" {
		lease.Revoke = func(ctx context.Context) error { return c.revoke(ctx, m.spec.RevokeURL, token) }
		lease.Revocation = func() any { return m.revocation(c, token) }
	}
	return lease, reply, err
}

// client returns the OAuth2 client, with its secret as that is now.
func (m *minter) client(ctx context.Context) (c client, err error) {
	c = client{id: m.spec.ClientID, inBody: m.spec.SecretInBody, dialer: m.dialer}
	if m.clientSecret != nil {
		c.secret, err = m.clientSecret.Get(ctx)
	}
	return c, err
}

// lifetimeOf returns the lifetime of the reply's token. With an error it returns [unstatedLifetime].
func lifetimeOf(reply tokenendpoint.Reply) (time.Duration, error) {
	// A Number also takes the quoted digits that some servers send.
	var written json.Number
	if raw := reply.Body["expires_in"]; raw != nil {
		if err := json.Unmarshal(raw, &written); err != nil {
			return unstatedLifetime, errors.New("the reply's expires_in is not a number")
		}
	}
	if written == "" {
		return unstatedLifetime, nil
	}
	seconds, _ := written.Float64() // An overflow gives an infinity, which is cut below.
	seconds = max(0, min(seconds, source.MaxLifetime.Seconds()))
	return time.Duration(seconds * float64(time.Second)), nil
}

// explain returns the cause and the fix for an error code of RFC 6749, 5.2. It quotes nothing of the reply.
func explain(reply tokenendpoint.Reply) error {
	switch code := reply.Text("error"); {
	case code == "invalid_grant":
		return source.Withdrawn("the server refuses the refresh token or the assertion; " +
			"check it and this machine's clock. " +
			"A refresh token that rotates must be used by one state directory, fleet or keep file alone")
	case code == "invalid_client" || reply.Status == http.StatusUnauthorized:
		return source.Withdrawn("the server does not accept the client; check client_id, client_secret and client_auth")
	case code == "invalid_scope":
		return source.Withdrawn("the server refuses a scope; check scopes")
	case code == "unauthorized_client" || code == "unsupported_grant_type":
		return source.Withdrawn("the server does not let this client use the grant; check the client's settings there")
	case reply.OK():
		return errors.New("the server answered with an error; check the keys under oauth2")
	}
	return reply.StatusError()
}
