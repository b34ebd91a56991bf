// Package gateway assembles the parts into the things that a user starts: [Run]
// around one command, and [Serve] for many sandboxes.
package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/admin"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/ca"
	"github.com/exeat/exeat/internal/export"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// Options are common to every kind of gateway.
type Options struct {
	State      string
	Audit      string // empty for the default
	PublicNets []netip.Prefix
	Vault      broker.VaultLogin
	// Upstream, if set, is the proxy through which all but Bypass is reached.
	Upstream *url.URL
	Bypass   string
	// UpstreamCAs are files with more roots for origins.
	UpstreamCAs []string
	// Roots and Nameserver, if set, replace the machine's.
	Roots      *x509.CertPool
	Nameserver netip.AddrPort
	// These are the MaxSize and Private of [audit.Config].
	AuditMaxSize int64
	auditPrivate bool
}

// DefaultState is the state directory of a gateway that is given none.
func DefaultState() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "exeat"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", errors.New("neither HOME nor XDG_STATE_HOME is set; pass --state")
	}
	return filepath.Join(home, ".local", "state", "exeat"), nil
}

// AuditPath is where the log goes.
func (o Options) AuditPath() string { return cmp.Or(o.Audit, filepath.Join(o.State, "audit.jsonl")) }

// A gateway is the parts that tasks share, and the tasks.
type gateway struct {
	options Options
	log     *audit.Log
	proxy   *proxy.Proxy
	// added are the operator's roots for origins, as PEM.
	added []byte
	// trust is set where the CA never changes.
	trust export.Trust

	vault *broker.Vault

	mu      sync.Mutex
	tasks   map[string]*task.Task
	closed  bool
	tending sync.WaitGroup
}

// open makes a gateway that keeps one CA for life.
func open(o Options, makeAuthority func() (*ca.Authority, error)) (*gateway, error) {
	authority, err := makeAuthority()
	if err != nil {
		return nil, err
	}
	g, err := assemble(o, authority.Leaf)
	if err != nil {
		return nil, err
	}
	g.trust = g.trustOf(authority)
	return g, nil
}

func (g *gateway) trustOf(a *ca.Authority) export.Trust {
	return export.Trust{CA: a.PEM(), Bundle: a.Bundle(g.added)}
}

// FollowCA implements [admin.Gateway] for one whose CA is not the stored one.
func (g *gateway) FollowCA() error { return nil }

func assemble(o Options, leaf func(rules.Host) (*tls.Certificate, error)) (*gateway, error) {
	if err := os.MkdirAll(o.State, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the state directory: %w; give --state a directory that you can write", err)
	}
	roots, added, err := o.roots()
	if err != nil {
		return nil, err
	}
	g := &gateway{options: o, added: added, vault: broker.NewVault(o.Vault), tasks: map[string]*task.Task{}}
	if g.log, err = audit.Open(audit.Config{Path: o.AuditPath(), State: o.State, MaxSize: o.AuditMaxSize, Private: o.auditPrivate}); err != nil {
		return nil, err
	}
	g.proxy = proxy.New(proxy.Config{
		Certificate: leaf,
		RecordStray: g.recordStray,
		Roots:       roots,
		Upstream:    o.Upstream,
		Bypass:      o.Bypass,
		Nameserver:  o.Nameserver,
	})
	return g, nil
}

// recordStray is for a request with no token, which may be any task's.
func (g *gateway) recordStray(e proxy.Event) {
	r := task.RecordOf(e)
	for _, t := range g.Tasks() {
		r = t.Masked(r)
	}
	_ = g.log.Write(r)
}

// start fills in the gateway's part of config, and starts the task.
func (g *gateway) start(config task.Config) (*task.Task, error) {
	config.Log, config.Proxy, config.PublicNets = g.log, g.proxy, g.options.PublicNets
	config.Vault = g.vault
	following, stopFollowing := context.WithCancel(context.Background())
	var parentEnded <-chan struct{}
	var err error
	if parent := config.Identity.Parent; parent != "" {
		if parentEnded, err = (admin.Client{State: g.options.State}).Follow(following, parent); err != nil {
			err = fmt.Errorf("--parent: %w", err)
		}
	}
	if id := config.Identity.ID; id != "" && err == nil {
		config.Release, err = admin.Claim(g.options.State, id)
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	var t *task.Task
	switch {
	case err != nil:
	case g.closed:
		err = errors.New("the gateway is stopping")
	default:
		t, err = task.Start(config)
	}
	if err != nil {
		stopFollowing()
		if config.Release != nil {
			config.Release()
		}
		return nil, err
	}
	g.tasks[t.Info().ID] = t
	g.tending.Go(func() {
		defer stopFollowing()
		g.tend(t, parentEnded)
	})
	return t, nil
}

// tend ends a task with its parent, and forgets it when it is over.
func (g *gateway) tend(t *task.Task, parentEnded <-chan struct{}) {
	select {
	case <-parentEnded:
	case <-t.Context().Done():
	}
	_ = t.End(errors.New("its parent ended"))
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.tasks[t.Info().ID] == t {
		delete(g.tasks, t.Info().ID)
	}
}

// Tasks implements [admin.Gateway].
func (g *gateway) Tasks() []*task.Task {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(g.tasks)), func(t *task.Task) bool { return t.Context().Err() != nil })
}

// endTasks ends all at once, and lets no more start.
func (g *gateway) endTasks(cause error) error {
	g.mu.Lock()
	g.closed = true
	tasks := slices.Collect(maps.Values(g.tasks))
	g.mu.Unlock()
	errs := make([]error, len(tasks))
	var ending sync.WaitGroup
	for i, t := range tasks {
		ending.Go(func() { errs[i] = t.End(cause) })
	}
	ending.Wait()
	g.tending.Wait()
	g.vault.Close()
	return errors.Join(errs...)
}
