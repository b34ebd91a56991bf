package broker

import (
	"context"
	"errors"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/source/clientcert"
	"github.com/exeat/exeat/internal/source/kinds"
	"github.com/exeat/exeat/internal/source/preloaded"
	"github.com/exeat/exeat/internal/source/vault/vaultprovider"
	"github.com/exeat/exeat/rules/credentials"
)

// providers has one task's provider for each kind of source.
type providers map[credentials.SourceKind]source.Provider

// newProviders makes a provider for each line of [kinds.All]. Config.Vault must be set.
func newProviders(c Config) providers {
	vault := vaultprovider.Provider{Gateway: c.Vault.gateway, Task: c.Task, User: c.User}
	environment := source.Environment{
		Dialer:        c.Vault.gateway.Dialer(),
		StateDir:      c.StateDir,
		RefreshTokens: c.RefreshTokens,
		ReadFields:    c.ReadFields,
		Commands:      c.Commands,
		Vault:         vault,
	}
	all := providers{
		preloaded.Kind:      preloaded.Provider{},
		clientcert.VaultPKI: vaultprovider.CertificateProvider{Vault: vault},
	}
	for _, kind := range kinds.All {
		all[kind.Name] = kind.NewProvider(environment)
	}
	return all
}

// revoke has the provider that wrote a record revoke its secret.
func (all providers) revoke(ctx context.Context, record []byte) error {
	for _, provider := range all {
		revoker, ok := provider.(source.Revoker)
		if !ok {
			continue
		}
		if err := revoker.Revoke(ctx, record, all); !errors.Is(err, source.ErrOtherKind) {
			return err
		}
	}
	return errUnknownKind
}

// ReadKey implements [source.KeyReader] for all kinds.
func (all providers) ReadKey(ctx context.Context, at source.Locator) (source.Secret, func(), error) {
	reader, ok := all[at.Kind].(source.KeyReader)
	if !ok {
		return source.Secret{}, nil, errUnknownKind
	}
	return reader.ReadKey(ctx, at)
}

var errUnknownKind = errors.New("it is of a kind that this Exeat does not know; upgrade")
