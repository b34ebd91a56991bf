package vaultprovider

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/vaultclient"
)

const (
	// loginPause is how long the error of a failed login is returned without a new try, however many tasks want
	// one.
	loginPause = time.Second
	// lockoutPause keeps a refused secret ID from locking its role for everyone:
	// by default Vault counts failures until there has been none for 15 minutes.
	lockoutPause = 16 * time.Minute
	// logoutTimeout is how long a gateway that stops waits for Vault.
	logoutTimeout = 2 * time.Second
)

// LoginCredential is the credential name of the gateway's own login.
const LoginCredential = "vault-login"

// A server keeps the gateway logged in to one Vault server.
type server struct {
	config     Config // checked, with its defaults filled in
	client     client
	maintainer *maintainer
	login      *tokenSlot
	logins     *source.Tracker // may be nil
	// refusal is set while Vault has refused the last try to log in.
	refusal atomic.Pointer[error]

	// The lock of login guards these, which describe the last try to log in.
	failure       error
	failedAt      time.Time
	refusedSecret source.Secret // the secret ID, if Vault refused it
}

// newServer reads the VAULT_ variables, and checks that there is a secret to log in with. It sends nothing.
func newServer(config Config, logins *source.Tracker) (*server, error) {
	c, err := vaultclient.New(config.Address, config.Dialer)
	if err != nil {
		return nil, err
	}
	if _, err := config.loginSecret(); err != nil {
		return nil, err
	}
	return &server{
		config:     config,
		client:     client{c},
		maintainer: newMaintainer(),
		login:      newTokenSlot(),
		logins:     logins,
	}, nil
}

// close revokes the gateway's logins, and tries once more to revoke what its tasks have left.
// A token that the operator supplied stays as it is.
func (s *server) close() {
	ctx, cancel := context.WithTimeout(context.Background(), logoutTimeout)
	defer cancel()
	for _, g := range s.maintainer.stop() {
		if err := g.revoke(ctx); err != nil {
			slog.Warn("cannot revoke at Vault while stopping; the secret is no longer renewed",
				"credential", g.credential, "error", err)
		}
	}
	s.logins.RemoveExpired()
	s.client.Close()
}

// token returns the gateway's own token, and logs in if it has none that will last.
func (s *server) token(ctx context.Context) (*grant, error) { return s.login.get(ctx, s.nextLogin) }

// nextLogin returns the login that replaces old, which may be nil. It repeats a recent failure
// without asking the server.
func (s *server) nextLogin(ctx context.Context, old *grant) (*grant, error) {
	if s.failure != nil && time.Since(s.failedAt) < loginPause {
		return nil, s.failure
	}
	secret, err := s.config.loginSecret()
	if err == nil && s.wasRefused(secret) {
		return nil, s.failure
	}
	s.refusedSecret = source.Secret{}
	var login *grant
	if err == nil {
		login, err = s.authenticate(ctx, old, secret)
	}
	if err != nil {
		// Without a live login the fetch fails too, and the audit log has this cause.
		isFirstUnreported := s.failure == nil && old.live()
		slog.Log(ctx, levelOfFailure(isFirstUnreported), "cannot log in to Vault",
			"server", s.client.Server(), "method", s.config.Method, "error", err)
		err = fmt.Errorf("the login by %s: %w", s.config.Method, err)
	}
	if isRefusal(err) {
		s.refusal.Store(&err)
	} else {
		s.refusal.Store(nil)
	}
	s.failure = err
	s.failedAt = time.Now()
	return login, err
}

// wasRefused reports whether sending secret again might lock its role out.
func (s *server) wasRefused(secret source.Secret) bool {
	if s.refusedSecret.IsZero() || s.refusedSecret.Reveal() != secret.Reveal() {
		return false
	}
	return time.Since(s.failedAt) < lockoutPause
}

// authenticate turns the login's secret into a token, by the configured method.
func (s *server) authenticate(ctx context.Context, old *grant, secret source.Secret) (*grant, error) {
	if s.config.Method == methodToken {
		if old.live() && old.token.Reveal() == secret.Reveal() {
			return old, nil
		}
		return s.lookUp(ctx, secret)
	}
	login, err := s.logIn(ctx, secret)
	if isRefusal(err) && s.config.Method == methodAppRole {
		s.refusedSecret = secret
	}
	return login, err
}

// logIn exchanges a secret ID or a JWT for a token, and keeps that renewed.
func (s *server) logIn(ctx context.Context, secret source.Secret) (*grant, error) {
	body := map[string]string{"role": s.config.Role, "jwt": secret.Reveal()}
	if s.config.Method == methodAppRole {
		body = map[string]string{"role_id": s.config.Role, "secret_id": secret.Reveal()}
	}
	requested := time.Now()
	r, err := s.client.call(ctx, source.Secret{}, "auth/"+s.config.Mount+"/login", body)
	if isRefusal(err) {
		return nil, source.Withdrawn("it was refused at auth/" + s.config.Mount + "; check --vault-role, " +
			"--vault-mount and the login's secret, and that Vault has not locked the role out")
	}
	if err != nil {
		return nil, err
	}
	login, err := s.client.tokenGrant(nil, r.Auth, requested)
	if err != nil {
		return nil, err
	}
	login.credential = LoginCredential
	if login.cancel != nil {
		login.entry, _ = s.logins.Add(LoginCredential, login.record, login.lifetime) // That tracker is best effort.
	}
	slog.Info("logged in to Vault", "server", s.client.Server(), "method", s.config.Method, "ttl", login.lifetime)
	s.maintainer.keepRenewed(login, login.lifetime)
	return login, nil
}

// lookUp learns the terms of the operator's token, and keeps it renewed.
func (s *server) lookUp(ctx context.Context, token source.Secret) (*grant, error) {
	login := newGrant(nil, time.Now(), 0)
	login.credential = LoginCredential
	login.token = token
	r, err := s.client.call(ctx, token, "auth/token/lookup-self", nil)
	switch {
	case errors.Is(err, errDenied):
		// The token's end then shows only when the renewal of what it made fails.
		slog.Debug("the Vault token may not look itself up, and so is not renewed", "server", s.client.Server())
		return login, nil
	case err != nil:
		return nil, err
	case source.Member[string](r.Data, "expire_time") == "":
		return login, nil
	}
	// The server rounds what is left to the nearest second.
	login.lifetime = secondsIn(r.Data, "ttl") - time.Second/2
	if login.lifetime <= 0 {
		return nil, errDeadToken
	}
	if isRenewable(r.Data) {
		login.extend = s.client.tokenExtender(token)
	}
	// Asking for less than is left would cut short a token that others may use.
	s.maintainer.keepRenewed(login, max(secondsIn(r.Data, "creation_ttl"), login.lifetime))
	return login, nil
}
