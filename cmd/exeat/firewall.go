package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/internal/gateway"
)

func newFirewall() *cobra.Command {
	cmd := group("firewall", "Close interfaces ahead of a router, fence its sandboxes, or remove what it has left",
		newFirewallClose(), newFirewallFence(), newFirewallRemove())
	cmd.Long = "The rules of a sidecar or a router stay when it stops, so that nothing leaves without it."
	return cmd
}

func addInterfaces(cmd *cobra.Command, names *[]string) {
	cmd.Flags().StringSliceVar(names, "interface", nil, "guard the sandboxes behind `NAME`, which may end in *, or behind the interface in a CIDR; repeatable")
}

func newFirewallClose() *cobra.Command {
	var names []string
	cmd := &cobra.Command{
		Use:   "close --interface NAME...",
		Short: "Let nothing in from these interfaces, which need not exist yet",
		Long:  "This is for boot, before the network is up. It does nothing where a gateway is running.",
		Args:  cobra.NoArgs,
		RunE: action(func(*cobra.Command, []string) error {
			if len(names) == 0 {
				return usageError{errors.New("pass --interface NAME")}
			}
			return gateway.CloseInterfaces(names)
		}),
	}
	addInterfaces(cmd, &names)
	withVariables(cmd)
	return cmd
}

func newFirewallFence() *cobra.Command {
	var stay, check bool
	cmd := &cobra.Command{
		Use:   "fence ROUTER_ADDRESS",
		Short: "Let this network namespace reach its router and nothing else",
		Long: `Run it with NET_ADMIN in a sandbox's network namespace, before the sandbox starts.
It closes the neighbours on a shared bridge and the bridge's host, which a router cannot.`,
		Args: cobra.ExactArgs(1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			router, err := netip.ParseAddr(args[0])
			if err != nil || !router.Is4() {
				return usageError{fmt.Errorf("%q is not an IPv4 address; give the router's, such as 172.30.253.2", args[0])}
			}
			if check {
				return gateway.CheckFence(router)
			}
			stopped, release := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer release()
			if err := gateway.Fence(router); err != nil || !stay {
				return err
			}
			<-stopped.Done()
			return nil
		}),
	}
	cmd.Flags().BoolVar(&stay, "stay", false, "then wait for a signal, as the container that holds the namespace must")
	cmd.Flags().BoolVar(&check, "check", false, "change nothing, and fail unless the fence is there")
	cmd.MarkFlagsMutuallyExclusive("stay", "check")
	return cmd
}

func newFirewallRemove() *cobra.Command {
	return &cobra.Command{
		Use:   "remove",
		Short: "Remove Exeat's table and routing rules from this network namespace",
		Long:  "Sandboxes that are still there can then reach whatever the machine lets them. Stop the gateway first.",
		Args:  cobra.NoArgs,
		RunE:  action(func(*cobra.Command, []string) error { return gateway.RemoveFirewall() }),
	}
}
