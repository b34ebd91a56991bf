package broker

import (
	"context"
	"fmt"
	"sync"

	"github.com/exeat/exeat/broker/internal/source"
	"github.com/exeat/exeat/rules"
)

// A Vault is the gateway's standing with a Vault server, which its tasks share.
type Vault struct {
	login VaultLogin

	mu     sync.Mutex
	server *source.Vault // nil until a policy names Vault
}

// NewVault sends nothing, and reads no setting until a policy names Vault.
func NewVault(login VaultLogin) *Vault { return &Vault{login: login} }

func (v *Vault) task(task, user string) (_ *source.VaultTask, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.server == nil {
		if err := v.login.Check(); err != nil {
			return nil, err
		}
		if v.server, err = source.NewVault(v.login.config()); err != nil {
			return nil, err
		}
	}
	return v.server.Task(task, user)
}

// Close logs out. It is for when every task's broker is closed.
func (v *Vault) Close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.server != nil {
		v.server.Close()
		v.server = nil
	}
}

// A taskVault is one task's use of Vault.
type taskVault struct {
	config Config
	shared *Vault
	task   *source.VaultTask // nil unless the policy names Vault
}

func newTaskVault(config Config) *taskVault {
	t := &taskVault{config: config, shared: config.Vault}
	if t.shared == nil {
		t.shared = NewVault(VaultLogin{})
	}
	return t
}

func (t *taskVault) open(s rules.Source) (fetch source.Fetch, err error) {
	if t.task == nil {
		if t.task, err = t.shared.task(t.config.Task, t.config.User); err != nil {
			return nil, err
		}
	}
	return t.task.Secret(s.Location, s.Field, s.Write), nil
}

// close comes after the holders have revoked their leases.
//
//nolint:unparam // Broker.Close joins the results of all its parts alike.
func (t *taskVault) close(ctx context.Context) error {
	if t.task == nil {
		return nil
	}
	err := revoke(ctx, &source.Lease{Revoke: t.task.Revoke})
	if t.task.Close(); t.config.Vault == nil {
		t.shared.Close()
	}
	if err != nil {
		t.config.Record(Event{Operation: Revoke, Credential: "vault-token", Err: fmt.Errorf("the task's Vault token was not revoked, and is no longer renewed: %w", err)})
	}
	// That does not fail the task: the token never left the gateway, and each
	// holder has reported the leases that depend on it.
	return nil
}
