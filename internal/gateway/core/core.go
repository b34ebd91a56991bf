// Package core assembles the parts that a gateway has in every mode: the audit log, the proxy, the Vault
// client and the task manager. Package gateway builds exeat serve on it, and package run builds exeat run.
package core

import (
	"crypto/ed25519"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/listening"
	"github.com/exeat/exeat/internal/mode"
	"github.com/exeat/exeat/internal/revocations"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/internal/task/manager"
	"github.com/exeat/exeat/internal/telemetry"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// A Gateway is the parts that all tasks of a process share. Together with its Manager it implements most
// of [server.Gateway].
type Gateway struct {
	*Recorder
	Options Options
	Proxy   *proxy.Proxy
	Vault   *broker.Vault
	Manager *manager.Manager
	// Log is the audit log, and AuditPath its absolute path.
	Log       *audit.Log
	AuditPath string
	// ExtraRoots are the operator's roots for origins, as PEM.
	ExtraRoots []byte

	mode        string
	started     time.Time
	vaultHealth vaultHealth
}

// An Authority has the keys with which the proxy ends TLS and SSH.
type Authority interface {
	Leaf(rules.Host) (*tls.Certificate, error)
	SSHHostKey() (ed25519.PrivateKey, error)
}

// Open makes a gateway for one of the modes in package mode.
func Open(o Options, modeName string, ca Authority) (*Gateway, error) {
	if err := os.MkdirAll(o.State, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the state directory: %w; give --state a directory that you can write", err)
	}
	roots, extraRoots, err := o.originRoots()
	if err != nil {
		return nil, err
	}
	dialer := o.dialerWith(roots)
	o.Vault.Dialer = dialer
	g := &Gateway{
		Options:    o,
		Vault:      broker.NewVault(o.Vault),
		ExtraRoots: extraRoots,
		mode:       modeName,
		started:    time.Now(),
	}
	g.AuditPath, _ = filepath.Abs(o.AuditPath()) // If the working directory is gone, the log does not open.
	isRun := modeName == mode.Run
	sinks, err := telemetry.Open(o.sinkConfig(dialer))
	if err != nil {
		return nil, err
	}
	g.Log, err = audit.Open(audit.Config{
		Path:    o.AuditPath(),
		State:   o.State,
		MaxSize: o.AuditMaxSize,
		Quota:   o.AuditQuota,
		Private: !isRun,
	})
	if err != nil {
		return nil, err
	}
	g.Recorder = newRecorder(g.Log, sinks)
	if isRun {
		g.notifyOfApprovals = o.Notice
	}
	g.Proxy = proxy.New(proxy.Config{
		Certificate:    ca.Leaf,
		SSH:            proxy.SSHConfig{HostKey: ca.SSHHostKey, ReadFile: o.ReadSecrets},
		RecordTaskless: func(e proxy.Event) { g.RecordTaskless(task.RecordOf(e)) },
		Roots:          roots,
		Upstream:       o.Upstream,
		Bypass:         o.Bypass,
		Nameserver:     o.Nameserver,
		Dialer:         o.Dialer,
		Limits:         o.Limits,
		SingleTask:     isRun,
	})
	// No task may reach the other gateways and dashboards of the state directory.
	g.Proxy.DenyListeners(func(port uint16) ([]netip.AddrPort, error) { return listening.Find(o.State, port) })
	g.Manager = manager.New(manager.Config{
		StateDir:        o.State,
		Log:             g.Log,
		Proxy:           g.Proxy,
		Vault:           g.Vault,
		Observer:        g.Recorder,
		PublicNets:      o.PublicNets,
		ApprovalTimeout: o.ApprovalTimeout,
		ReadFields:      o.ReadSecrets,
		Commands:        o.servedCommands(),
		Record:          g.Record,
	})
	slog.Info("gateway starting", "mode", modeName, "version", o.Version, "state", o.State, "audit", g.AuditPath)
	return g, nil
}

// Reaper returns what revokes the leases that dead processes have left in the gateway's state directory.
func (g *Gateway) Reaper() revocations.Reaper {
	return revocations.Reaper{StateDir: g.Options.State, Vault: g.Vault, Record: g.Record}
}

// Close logs out of Vault, and flushes the sinks and the audit log. Every task must have finished.
func (g *Gateway) Close() error {
	g.Vault.Close()
	g.flush()
	err := g.Log.Close()
	slog.Info("gateway stopped", "mode", g.mode)
	return err
}
