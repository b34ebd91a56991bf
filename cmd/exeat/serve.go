package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/fleet"
	"github.com/exeat/exeat/internal/gateway"
	"github.com/exeat/exeat/internal/heap"
	"github.com/exeat/exeat/internal/mode"
	"github.com/exeat/exeat/rules"
)

// serveFlags holds the flags of exeat serve.
type serveFlags struct {
	gateway.ServeOptions
	policyPath string
	acmeCAFile string
}

func newServe() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve --mode sidecar|router|proxy --policy FILE|DIR [flags]",
		Short: "Run a long-lived gateway for a pod, a network or many sandboxes",
		Long: `Serve runs a gateway in one of three modes:

  sidecar  confines every other process in its network namespace.
  router   confines the sandboxes behind each --interface.
  proxy    is an HTTP proxy that identifies each task by a token. Something else
           must keep sandboxes from bypassing it.

In any mode, exeat task start --netns confines a network namespace that has only loopback.

The gateway prints "ready" on standard error once it enforces the policy. SIGHUP reloads
the policies. SIGTERM lets requests under way finish, and SIGINT stops at once. No traffic
leaves a sandbox while the gateway is down, and tasks continue when it starts again.`,
		Example: `  exeat serve --mode sidecar --policy policy.yaml --export /exeat
  exeat serve --mode router --interface eth1 --policy policies/ --default-policy ci
  exeat serve --mode proxy --policy policy.yaml &
  until exeat status; do sleep 1; done
  env $(exeat task start --ttl 10m) curl https://api.example.com/v1/things`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			heap.Tune()
			if err := f.check(cmd); err != nil {
				return usageError{err}
			}
			return f.serve(cmd.Context())
		}),
	}
	f.addTrafficFlags(cmd)
	f.addAdminFlags(cmd)
	f.addFleetFlags(cmd)
	addCASource(cmd, &f.CA)
	addGateway(cmd, &f.Options)
	bindVariables(cmd.Flags())
	return cmd
}

func (f *serveFlags) addTrafficFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.Mode, "mode", "", "run in `MODE`: sidecar, router or proxy")
	flags.StringVar(&f.policyPath, "policy", "",
		"enforce the policy file at `PATH`, or let tasks choose among the policies in that directory")
	addInterfaces(cmd, &f.Interfaces)
	flags.StringVar(&f.AutoTask.Policy, "default-policy", "",
		"start a task under the policy `NAME` for each sandbox that has none")
	addIdentity(cmd, &f.AutoTask.Identity, &f.AutoTask.TTL)
	flags.Func("inbound", "in sidecar mode, let the sandbox accept connections on TCP `PORT`; repeatable", f.addInbound)
	flags.StringVar(&f.Listen, "listen", "",
		"serve an HTTP proxy on `ADDR` for sandboxes that have a task's token (default 127.0.0.1:3128 in proxy mode)")
	flags.StringVar(&f.Export, "export", "", "write the files that a sandbox needs (ca.pem, bundle.pem, env) to `DIR`")
	flags.BoolVar(&f.AllowCommands, "allow-commands", false,
		"in proxy or router mode, let policies take secrets from programs, which run as the gateway's user")
	flags.DurationVar(&f.Drain, "drain", gateway.DefaultDrain,
		"on SIGTERM, wait up to `DURATION` for requests under way to finish")
}

func (f *serveFlags) addAdminFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.Metrics, "metrics", "", "serve /metrics, /healthz and /readyz on `ADDR`, without authentication")
	flags.BoolVar(&f.Pprof, "pprof", false,
		"serve Go's profiles at /debug/pprof/ on the local admin socket, to the gateway's own user only")
	flags.StringVar(&f.Admin.Listen, "admin", "",
		"serve the admin API and the dashboard over TLS on `ADDR`, to the callers in --access")
	flags.StringSliceVar(&f.Admin.Names, "admin-name", nil,
		"put the host `NAME` or IP address into the certificate of the admin API; repeatable")
	flags.StringVar(&f.Admin.Cert, "admin-cert", "", "serve the admin API with the PEM certificate chain in `FILE`")
	flags.StringVar(&f.Admin.Key, "admin-key", "", "read the private key of --admin-cert from `FILE`")
	flags.StringVar(&f.Admin.ACME, "acme", "",
		"get the certificate of the admin API from the ACME directory at `URL`, instead of from Exeat's own root")
	flags.StringVar(&f.Admin.Email, "acme-email", "", "give the ACME server `ADDRESS` as the contact")
	flags.StringVar(&f.acmeCAFile, "acme-ca", "", "verify the ACME server with the CA certificates in `FILE`")
}

func (f *serveFlags) addFleetFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.Advertise, "advertise", "",
		"give sandboxes `HOST:PORT`, such as a load balancer's, as the proxy's address instead of --listen")
	flags.StringVar(&f.Fleet.Store, "store", "",
		"share tasks, budgets, approvals and the kill switch with the other gateways "+
			"that use the PostgreSQL database at `URL`")
	flags.StringVar(&f.Fleet.KeyFile, "store-key", "",
		"encrypt private data in --store with the key in `FILE` (default a key derived from --ca-key)")
	flags.DurationVar(&f.Fleet.Grace, "store-grace", fleet.DefaultGrace,
		"refuse all traffic once --store has been unreachable for `DURATION`")
}

func (f *serveFlags) addInbound(list string) error {
	const maxPorts = 32
	for word := range strings.SplitSeq(list, ",") {
		port, ok := parsePort(strings.TrimSpace(word))
		if !ok || len(f.Inbound) == maxPorts {
			return fmt.Errorf("write up to %d ports, each from 1 to 65535", maxPorts)
		}
		f.Inbound = append(f.Inbound, port)
	}
	return nil
}

// serve runs the gateway until a signal stops it.
func (f *serveFlags) serve(ctx context.Context) error {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(signals)
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	f.Signals = signals
	f.Policies = func() (map[string]*rules.File, error) { return f.LoadPolicies(f.policyPath) }
	f.Ready = func(status api.Status) {
		printReady(status)
		go notifySystemd(ctx, f.State)
	}
	return gateway.Serve(ctx, f.ServeOptions)
}

// check refuses flags that contradict each other or have no effect, and fills in the
// defaults that depend on other flags.
func (f *serveFlags) check(cmd *cobra.Command) error {
	if err := f.checkMode(cmd); err != nil {
		return err
	}
	if f.Mode == mode.Proxy {
		f.Listen = cmp.Or(f.Listen, "127.0.0.1:3128")
	}
	if f.policyPath == "" {
		return errors.New("pass --policy with a file, or a directory of them")
	}
	if err := checkCASource(cmd, f.CA); err != nil {
		return err
	}
	if f.Drain < 0 {
		return errors.New("--drain cannot be negative")
	}
	if err := f.checkAdmin(); err != nil {
		return err
	}
	return f.checkFleet(cmd)
}

func (f *serveFlags) checkMode(cmd *cobra.Command) error {
	identityFlag := firstOnCommandLine(cmd.Flags(), "id", "agent", "user", "param", "trace", "parent", "label", "ttl")
	hasDefaultPolicy := f.AutoTask.Policy != ""
	switch {
	case !slices.Contains([]string{mode.Sidecar, mode.Router, mode.Proxy}, f.Mode):
		return errors.New("pass --mode with sidecar, router or proxy")
	case f.Mode != mode.Router && len(f.Interfaces) > 0:
		return errors.New("--interface is for --mode router")
	case f.Mode != mode.Sidecar && len(f.Inbound) > 0:
		return errors.New("--inbound is for --mode sidecar")
	case f.Mode == mode.Sidecar && f.AllowCommands:
		return errors.New("a sidecar cannot take --allow-commands, since a program would share the sandbox's " +
			"network and firewall; have another container write the secret, and read it with from: {file: PATH}")
	case f.Mode == mode.Proxy && hasDefaultPolicy:
		return errors.New("--default-policy is for a sidecar or a router: " +
			"in proxy mode, each sandbox needs a token from exeat task start")
	case f.Mode == mode.Router && hasDefaultPolicy && len(f.Interfaces) == 0:
		return errors.New("--default-policy needs to know where sandboxes are; pass --interface NAME")
	case f.Mode != mode.Sidecar && !hasDefaultPolicy && identityFlag != "":
		return fmt.Errorf("--%s is for the tasks that a sidecar, or a router with --default-policy, "+
			"starts by itself; give it to exeat task start", identityFlag)
	case f.Mode == mode.Router && hasDefaultPolicy && f.AutoTask.Identity.ID != "":
		return errors.New("--id would give every sandbox behind the router the same ID; leave it out")
	}
	return f.AutoTask.Identity.Check()
}

func (f *serveFlags) checkAdmin() (err error) {
	a := &f.Admin
	requestsCertificate := len(a.Names) > 0 || a.ACME != ""
	switch {
	case a.Listen != "" && f.Access == "":
		return errors.New("--admin needs to know who may call it; pass --access FILE")
	case a.Listen == "" && requestsCertificate:
		return errors.New("--admin-name and --acme have no effect without --admin")
	case (a.Cert == "") != (a.Key == ""):
		return errors.New("pass both --admin-cert and --admin-key, or neither")
	case a.Cert != "" && (a.Listen == "" || requestsCertificate):
		return errors.New("--admin-cert needs --admin, and cannot be combined with --admin-name or --acme")
	case a.ACME == "" && (a.Email != "" || f.acmeCAFile != ""):
		return errors.New("--acme-email and --acme-ca have no effect without --acme")
	case f.acmeCAFile != "":
		a.Roots, err = readRoots("--acme-ca", f.acmeCAFile)
	}
	return err
}

func (f *serveFlags) checkFleet(cmd *cobra.Command) error {
	isGiven := cmd.Flags().Changed
	switch {
	case isGiven("store") && f.Fleet.Store == "":
		return errors.New("--store cannot be empty; give a postgres:// URL, or leave the flag out")
	case f.Fleet.Store == "" && (isGiven("store-key") || isGiven("store-grace")):
		return errors.New("--store-key and --store-grace have no effect without --store")
	case f.Fleet.Grace < fleet.MinGrace:
		return fmt.Errorf("--store-grace must be at least %s", fleet.MinGrace)
	case f.Advertise != "" && !isHostPort(f.Advertise):
		return errors.New("--advertise must be HOST:PORT")
	case f.Advertise != "" && f.Listen == "":
		return errors.New("--advertise has no effect without --listen")
	}
	return nil
}

func isHostPort(address string) bool {
	host, port, err := net.SplitHostPort(address)
	_, isPort := parsePort(port)
	return err == nil && isPort && host != "" && !strings.ContainsAny(host, "/@?# ")
}

// printReady says where the gateway listens, and then "ready". It writes all that at once,
// so that a script which has read an address can use it.
func printReady(s api.Status) {
	var where []string
	switch s.Mode {
	case mode.Sidecar:
		where = append(where, "confining this network namespace")
	case mode.Router:
		where = append(where, "guarding "+cmp.Or(strings.Join(s.Interfaces, " "), "no interface yet"))
	}
	if s.Listen != "" {
		where = append(where, "listening on "+s.Listen)
	}
	notices := []string{fmt.Sprintf("%s, recording to %s", strings.Join(where, ", "), s.Audit)}
	if s.Admin != "" {
		notices = append(notices, "the admin API is on "+s.Admin)
	}
	if s.Metrics != "" {
		notices = append(notices, "metrics are on "+s.Metrics)
	}
	if s.Tasks > 0 && s.Mode != mode.Sidecar {
		notices = append(notices, fmt.Sprintf("tasks restored: %d", s.Tasks))
	}
	notices = append(notices, s.Problems...)
	printNotice(strings.Join(notices, "\nexeat: ") + "\nready")
}
