package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/internal/admin"
	"github.com/exeat/exeat/internal/gateway"
	"github.com/exeat/exeat/rules"
)

func newServe() *cobra.Command {
	var o gateway.ServeOptions
	var mode, policy, acmeRoots string
	cmd := &cobra.Command{
		Use:   "serve --mode proxy --policy FILE|DIR [flags]",
		Short: "Be the gateway of sandboxes that something else confines",
		Long: `In proxy mode, serve is an HTTP proxy that knows each task by a token, which
exeat task start hands out. Something else must keep the sandbox from going
round it. It prints "ready" on stderr once it enforces.

SIGHUP reloads. SIGTERM lets what is under way finish, and SIGINT does not.
Tasks go on when the gateway starts again.`,
		Example: `  exeat serve --mode proxy --policy policy.yaml &
  env $(exeat task start --ttl 10m) curl https://api.example.com/v1/things`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) (err error) {
			if mode != "proxy" {
				return usageError{errors.New("pass --mode proxy, which is the only mode of this version")}
			}
			if policy == "" {
				return usageError{errors.New("pass --policy with a file, or a directory of them")}
			}
			if err := checkCASource(cmd, o.CA); err != nil {
				return err
			}
			if err := checkAdmin(&o, acmeRoots); err != nil {
				return usageError{err}
			}
			signals := make(chan os.Signal, 4)
			signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer signal.Stop(signals)
			o.Policies = func() (map[string]*rules.File, error) { return gateway.LoadPolicies(policy) }
			o.Signals, o.Ready = signals, printReady
			return gateway.Serve(cmd.Context(), o)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&mode, "mode", "", "how sandboxes reach the gateway; `MODE` is proxy")
	flags.StringVar(&policy, "policy", "", "follow the policy at `PATH`, or offer each one in that directory")
	flags.StringVar(&o.Listen, "listen", "127.0.0.1:3128", "listen on `ADDR`")
	flags.StringVar(&o.Export, "export", "", "write ca.pem, bundle.pem and env into `DIR`")
	flags.StringVar(&o.Metrics, "metrics", "", "serve /metrics, /healthz and /readyz on `ADDR`, to anyone")
	flags.DurationVar(&o.Drain, "drain", gateway.DefaultDrain, "on SIGTERM, give what is under way `DURATION` to finish")
	flags.StringVar(&o.Admin.Listen, "admin", "", "serve the admin API over TLS on `ADDR`, to those in --access")
	flags.StringSliceVar(&o.Admin.Names, "admin-name", nil, "put `NAME`, or an address, into its certificate; repeatable")
	flags.StringVar(&o.Admin.ACME, "acme", "", "get that certificate from the ACME directory at `URL`, and not from a root of our own")
	flags.StringVar(&o.Admin.Email, "acme-email", "", "give the ACME server `ADDRESS` as the contact")
	flags.StringVar(&acmeRoots, "acme-ca", "", "verify the ACME server by the certificates in `FILE`")
	addCASource(cmd, &o.CA)
	addGateway(cmd, &o.Options)
	withVariables(cmd)
	return cmd
}

func checkAdmin(o *gateway.ServeOptions, acmeRoots string) (err error) {
	switch a := o.Admin; {
	case o.Drain < 0:
		return errors.New("--drain cannot be negative")
	case a.Listen != "" && o.Access == "":
		return errors.New("--admin needs to know who may call it; pass --access FILE")
	case a.Listen == "" && (len(a.Names) > 0 || a.ACME != ""):
		return errors.New("--admin-name and --acme have no effect without --admin")
	case a.ACME == "" && a.Email+acmeRoots != "":
		return errors.New("--acme-email and --acme-ca have no effect without --acme")
	case acmeRoots != "":
		o.Admin.Roots, err = readRoots("--acme-ca", acmeRoots)
	}
	return err
}

// printReady makes one write, so that whoever has read the address may use it.
func printReady(s admin.Status) {
	notices := []string{fmt.Sprintf("listening on %s, recording to %s", s.Listen, s.Audit)}
	if s.Admin != "" {
		notices = append(notices, "the admin API is on "+s.Admin)
	}
	if s.Metrics != "" {
		notices = append(notices, "metrics are on "+s.Metrics)
	}
	if s.Tasks > 0 {
		notices = append(notices, fmt.Sprintf("tasks restored: %d", s.Tasks))
	}
	printNotice(strings.Join(append(notices, s.Problems...), "\nexeat: ") + "\nready")
}
