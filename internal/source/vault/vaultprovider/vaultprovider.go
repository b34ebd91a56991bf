// Package vaultprovider fetches, renews and revokes the secrets of [vault.Kind].
//
// A [Gateway] logs in once for the whole process. From that login each task gets a session with a
// short token of its own, and fetches its secrets with that. Tokens and leases are renewed in the
// background, and revoked when their task ends.
package vaultprovider

import (
	"context"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/vault"
	"github.com/exeat/exeat/rules/credentials"
)

// Provider implements [source.VaultProvider], [source.Revoker] and [source.KeyReader].
type Provider struct {
	Gateway *Gateway
	// Task and User name the task to Vault.
	Task, User string
}

// Open returns the source for the path and the field that spec names.
func (p Provider) Open(spec credentials.Source, host source.Host) (source.Source, error) {
	s, err := p.session(host)
	if err != nil {
		return source.Source{}, err
	}
	write := source.SettingsOf[vault.Settings](spec).Write
	secret := &secretPath{
		session:    s,
		credential: host.Credential(),
		path:       spec.Location,
		field:      spec.Field,
		write:      write,
	}
	locate := func(source.Secret) source.Locator {
		at := source.LocatorOf(spec)
		at.Write = write
		at.Server = s.server.client.Server()
		at.Task = s.task
		at.User = s.user
		return at
	}
	opened := source.Source{Fetch: secret.fetch, Locate: locate}
	if write == "" {
		probe := &secretPath{session: s, path: spec.Location}
		opened.IsStored = probe.isStored
	}
	return opened, nil
}

// ReadKey reads a secret with a token of its own, for the task and the user that first read it.
func (p Provider) ReadKey(ctx context.Context, at source.Locator) (source.Secret, func(), error) {
	s, release, err := p.Gateway.openTemporarySession(ctx, at.Server, at.Task, at.User)
	if err != nil {
		return source.Secret{}, nil, err
	}
	secret := &secretPath{session: s, path: at.Path, field: at.Field, write: at.Write}
	lease, err := secret.fetch(ctx)
	if err != nil {
		return source.Secret{}, release, err
	}
	return lease.Secret, release, nil
}
