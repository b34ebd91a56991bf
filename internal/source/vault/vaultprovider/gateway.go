package vaultprovider

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/internal/upstream"
)

// healthTimeout is how long a server may take to say how it is.
const healthTimeout = 2 * time.Second

// A Gateway is a process's connection and login to Vault, which its tasks share.
type Gateway struct {
	config Config
	isUsed atomic.Bool // by a policy that came into force

	mu     sync.Mutex
	server *server // nil until it is needed
	logins *source.Tracker
}

// NewGateway returns a Gateway. It sends nothing, and reads no setting until a policy or a
// pending revocation names Vault.
func NewGateway(config Config) *Gateway { return &Gateway{config: config} }

// Dialer returns the configured dialer.
func (g *Gateway) Dialer() upstream.Dialer { return g.config.Dialer }

// TrackLogins has each login recorded until it is revoked. It must be called before the Gateway is used.
func (g *Gateway) TrackLogins(logins *source.Tracker) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.logins = logins
}

// open returns the server, and checks the settings the first time. It sends nothing.
func (g *Gateway) open() (*server, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.server != nil {
		return g.server, nil
	}
	if err := g.config.Check(); err != nil {
		return nil, err
	}
	opened, err := newServer(g.config.withDefaults(), g.logins)
	if err != nil {
		return nil, err
	}
	g.server = opened
	return opened, nil
}

// openServer is open, but fails unless this process uses the named server. That keeps an accessor
// from going to any other server, whose "no such token" would also pass for success.
func (g *Gateway) openServer(name string) (*server, error) {
	opened, err := g.open()
	if err != nil {
		return nil, err
	}
	if own := opened.client.Server(); own != name {
		return nil, fmt.Errorf("it is from the Vault at %s, and this process uses %s; "+
			"set that VAULT_ADDR and VAULT_NAMESPACE", name, own)
	}
	return opened, nil
}

// Health asks the server whether it is in service, and also fails if it has refused the last try to log in.
// Until some task's policy has named Vault, used is false and nothing is sent.
func (g *Gateway) Health(ctx context.Context) (used bool, err error) {
	if !g.isUsed.Load() {
		return false, nil
	}
	opened, err := g.open()
	if err != nil {
		return true, err
	}
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	if err := opened.client.Health(ctx); err != nil {
		return true, err
	}
	if refusal := opened.refusal.Load(); refusal != nil {
		return true, *refusal
	}
	return true, nil
}

// Close logs out. Every task's session must be closed first.
func (g *Gateway) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.isUsed.Store(false)
	if g.server != nil {
		g.server.close()
		g.server = nil
	}
}
