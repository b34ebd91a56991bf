// Package gateway wires up exeat serve. [Serve] builds the shared parts (package core), a mode, a state
// backend and the task manager in the order that safety needs, and runs them until it is told to stop.
package gateway

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/caexport"
	"github.com/exeat/exeat/internal/gateway/core"
	"github.com/exeat/exeat/internal/killswitch"
	"github.com/exeat/exeat/internal/mode"
	"github.com/exeat/exeat/internal/mode/explicit"
	"github.com/exeat/exeat/internal/pki"
	"github.com/exeat/exeat/internal/revocations"
	"github.com/exeat/exeat/internal/task/manager"
)

// An instance holds the parts of a serving gateway.
type instance struct {
	options     ServeOptions
	core        *core.Gateway
	network     mode.Network
	listeners   listeners
	policies    *manager.Policies
	ca          *pki.Follower
	tokens      *explicit.Tokens
	launcher    *manager.Launcher
	coordinator manager.Coordinator
	// proxyAddress is where sandboxes find the explicit listener. It is empty if there is none.
	proxyAddress string
}

// Serve runs until ctx ends or a signal stops it. Its tasks then lose their streams and
// leases, and go on at its next start.
func Serve(ctx context.Context, o ServeOptions) (err error) {
	o.Mode = cmp.Or(o.Mode, mode.Proxy)
	s := &instance{options: o}
	openBackend, err := chooseBackend(o)
	if err != nil {
		return err
	}

	// The firewall closes first, so that nothing leaves while the gateway starts.
	network, sockets, err := openNetwork(o)
	if err != nil {
		return err
	}
	defer network.Close()
	s.network = network
	s.options.Dialer = sockets.Dialer

	if err := s.openCore(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.core.Close()) }()
	store, err := openBackend(&s.options.Dialer)
	if err != nil {
		return err
	}
	defer store.Close()
	// Vault closes before the store, in which the logout is noted.
	defer s.core.Vault.Close()
	if err := killswitch.In(o.State).Reserve(); err != nil {
		return err
	}

	defer s.listeners.close()
	if err := s.listeners.bind(ctx, s.options, sockets.ListenConfig); err != nil {
		return err
	}
	name := s.chooseName()
	unlock, err := lockName(o.State, name)
	if err != nil {
		const format = "another gateway (%s) has this state directory: %w; pass another --listen or --state"
		return fmt.Errorf(format, name, err)
	}
	defer unlock()

	if err := s.openTasks(store, name); err != nil {
		return err
	}
	defer s.coordinator.Close()
	if err := s.core.Vault.SetRevocationStore(s.launcher.Collector.NewJournal(""), store.Key()); err != nil {
		return err
	}
	if err := s.openMode(); err != nil {
		return err
	}
	return s.run(ctx)
}

// openCore reads the policies and the CA, and opens the audit log and the proxy.
func (s *instance) openCore(ctx context.Context) error {
	o := &s.options
	// Go reads the machine's roots once, at first use. If sandboxes had taken every
	// descriptor just then, no origin would ever be verified. An error shows at that first use.
	_, _ = x509.SystemCertPool()
	s.policies = &manager.Policies{
		Load:       o.Policies,
		LoadAccess: o.LoadAccess,
		AccessPath: o.Access,
		PublicNets: o.PublicNets,
	}
	access, warnings, err := s.policies.Init(o.AutoTask.Policy)
	if err != nil {
		return err
	}
	for _, warning := range warnings {
		o.Notice(warning)
	}
	o.CA.Dialer, err = o.OwnDialer()
	if err != nil {
		return err
	}
	s.ca, err = pki.StoreIn(o.State).Open(ctx, o.CA)
	if err != nil {
		return err
	}
	o.MetricsStatus = s.status
	s.core, err = core.Open(o.Options, o.Mode, s.ca)
	if err != nil {
		return err
	}
	s.core.Manager.SetAccess(access)
	return nil
}

// chooseName sets s.proxyAddress, and returns the gateway's name within its state directory. A gateway
// restores the tasks that were stored under its name.
func (s *instance) chooseName() string {
	address := ""
	if s.listeners.proxy != nil {
		address = reachableAs(s.listeners.proxy.Addr())
	}
	s.proxyAddress = cmp.Or(s.options.Advertise, address)
	if s.options.Mode == mode.Proxy {
		return mode.Proxy + " " + address
	}
	return s.options.Mode
}

// openTasks exports the trust files, and makes the launcher and the coordinator of the gateway's tasks.
func (s *instance) openTasks(store backend, localName string) error {
	o := &s.options
	exportDir, err := filepath.Abs(cmp.Or(o.Export, filepath.Join(o.State, "export")))
	if err != nil {
		return err
	}
	exporter, err := caexport.New(s.ca, exportDir, s.core.ExtraRoots, s.core.Record)
	if err != nil {
		return err
	}
	name, err := store.gatewayName(localName)
	if err != nil {
		return err
	}
	s.tokens = explicit.NewTokens(s.core.Proxy, s.core.RecordTaskless)
	s.launcher = &manager.Launcher{
		Gateway:   name,
		Tasks:     s.core.Manager,
		Policies:  s.policies,
		AutoTask:  o.AutoTask,
		IsSidecar: o.Mode == mode.Sidecar,
		Backend:   store,
		Collector: revocations.NewCollector(store, name, s.core.Vault, s.core.Record),
		Exporter:  exporter,
		Sandboxes: sandboxes{network: s.network, tokens: s.tokens, resolver: o.Dialer.Resolver},
		Notify:    o.Notice,
	}
	s.coordinator, err = store.newCoordinator(s.launcher)
	return err
}

// openMode connects the mode to the rest of the gateway, and exports what automatic tasks need.
func (s *instance) openMode() (err error) {
	o := &s.options
	autoTask := &s.launcher.AutoTask
	if o.Mode == mode.Sidecar && autoTask.Policy == "" {
		autoTask.Policy, err = api.ChoosePolicy("", s.policies.Names())
		if err != nil {
			return errors.New("there are several policies; pass --default-policy with the one for this sandbox")
		}
	}
	host := mode.Host{
		Mode:           o.Mode,
		StateDir:       o.State,
		Proxy:          s.core.Proxy,
		Resolver:       o.Dialer.Resolver,
		Tasks:          s.core.Manager,
		ControlPorts:   s.listeners.controlPorts(),
		Record:         s.core.Record,
		RecordTaskless: s.core.RecordTaskless,
		Notify:         o.Notice,
	}
	if autoTask.Policy != "" {
		host.StartAutoTask = s.startAutoTask
	}
	if err := s.network.Open(host); err != nil {
		return err
	}
	return s.launcher.ExportAutoEnv()
}
