package main

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/internal/gateway"
)

func newServe() *cobra.Command {
	var o gateway.ServeOptions
	var mode, policy string
	cmd := &cobra.Command{
		Use:   "serve --mode proxy --policy FILE|DIR [flags]",
		Short: "Be the gateway of sandboxes that something else confines",
		Long: `In proxy mode, serve is an HTTP proxy that knows each task by a token, which
exeat task start hands out. Something else must keep the sandbox from going
round it. It prints "ready" on stderr once it enforces.`,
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
			if o.Policies, err = gateway.LoadPolicies(policy); err != nil {
				return err
			}
			for _, name := range slices.Sorted(maps.Keys(o.Policies)) {
				printWarnings(o.Policies[name].Warnings())
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			o.Notify = printNotice
			o.Ready = func(listening net.Addr) {
				fmt.Fprintf(os.Stderr, "exeat: listening on %s, recording to %s\nready\n", listening, o.AuditPath())
			}
			return gateway.Serve(ctx, o)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&mode, "mode", "", "how sandboxes reach the gateway; `MODE` is proxy")
	flags.StringVar(&policy, "policy", "", "follow the policy at `PATH`, or offer each one in that directory")
	flags.StringVar(&o.Listen, "listen", "127.0.0.1:3128", "listen on `ADDR`")
	flags.StringVar(&o.Export, "export", "", "write ca.pem, bundle.pem and env into `DIR`")
	addCASource(cmd, &o.CA)
	addGateway(cmd, &o.Options)
	withVariables(cmd)
	return cmd
}
