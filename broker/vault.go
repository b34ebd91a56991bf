package broker

import (
	"context"

	"github.com/exeat/exeat/broker/internal/source"
	"github.com/exeat/exeat/rules"
)

// VaultLogin says how the gateway gets its own token.
type VaultLogin struct{}

// A Vault is the gateway's standing with a Vault server, which its tasks share.
type Vault struct{ login VaultLogin }

// NewVault sends nothing, and reads no setting until a policy names Vault.
func NewVault(login VaultLogin) *Vault { return &Vault{login} }

// Close is for when every task's broker is closed.
func (v *Vault) Close() {}

// A taskVault is one task's use of Vault.
type taskVault struct {
	config Config
	client *source.Vault // nil unless the policy names Vault
}

func newTaskVault(config Config) *taskVault { return &taskVault{config: config} }

func (t *taskVault) open(s rules.Source) (fetch source.Fetch, err error) {
	if t.client == nil {
		if t.client, err = source.NewVault(); err != nil {
			return nil, err
		}
	}
	return t.client.Secret(s.Location, s.Field, s.Write), nil
}

// close comes after the holders have revoked their leases.
func (t *taskVault) close(context.Context) error {
	if t.client != nil {
		t.client.Close()
	}
	return nil
}
