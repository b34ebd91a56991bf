package main

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/client"
	"github.com/exeat/exeat/internal/admin/dashboard"
	"github.com/exeat/exeat/internal/admin/server"
	"github.com/exeat/exeat/internal/gateway"
	"github.com/exeat/exeat/internal/gateway/core"
	"github.com/exeat/exeat/internal/listening"
)

// dashboardFlags holds the flags of exeat dashboard.
type dashboardFlags struct {
	core.Options
	address   string
	tokenFile string
}

func newDashboard() *cobra.Command {
	var f dashboardFlags
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Watch tasks and answer approvals in a browser",
		Long: `Dashboard serves a page on loopback that shows every exeat run and exeat serve of the state
directory. It prints a link that logs one browser tab in; press Enter for another link.
For access from other machines, exeat serve --admin has the same page at /dashboard/.`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error { return f.serve(cmd.Context()) }),
	}
	flags := cmd.Flags()
	addState(cmd, &f.State)
	addUpstream(cmd, &f.Options)
	flags.StringVar(&f.Audit, "audit", "",
		"read the records of ended runs from `FILE` (default audit.jsonl in the state directory)")
	bindVariables(flags)
	flags.StringVar(&f.address, "address", "127.0.0.1:0", "listen on the loopback `ADDR`; port 0 picks a free one")
	flags.StringVar(&f.tokenFile, "token-file", "",
		"answer approvals with the admin API token in `FILE`, instead of EXEAT_TOKEN")
	return cmd
}

// serve runs the dashboard until it is interrupted.
func (f *dashboardFlags) serve(ctx context.Context) error {
	address, err := netip.ParseAddrPort(strings.Replace(f.address, "localhost:", "127.0.0.1:", 1))
	if err != nil || !address.Addr().IsLoopback() {
		return usageError{fmt.Errorf("--address %q is not a loopback address with a port, such as 127.0.0.1:7070; "+
			"for other machines use exeat serve --admin", f.address)}
	}
	token, err := readToken(f.tokenFile)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address.String())
	if err != nil {
		return fmt.Errorf("%w; pass another --address", err)
	}
	// The gateways of the state directory keep their sandboxes away from announced addresses.
	withdraw, err := listening.Announce(f.State, listener.Addr())
	if err != nil {
		printNotice(err.Error())
	}
	defer withdraw()

	d := dashboard.Local(client.Client{State: f.State, Token: token}, f.AuditPath(), f.revokeAbandoned)
	defer d.Close()
	server := server.ServePlain(listener, d)
	defer server.Close()
	printNotice("the dashboard of " + f.State + " is at this link, which works once, within 10 minutes. " +
		"Enter prints another; Ctrl-C stops")
	go printLinks(d, listener.Addr())
	<-ctx.Done()
	return nil
}

// revokeAbandoned revokes the leases of dead gateways after a kill, and returns the problems.
func (f *dashboardFlags) revokeAbandoned() []string {
	// It writes to the default log. This command's --audit names a log to read.
	o := f.Options
	o.Audit = ""
	o.Notify = printNotice
	return gateway.RevokeAbandoned(o).Problems
}

// printLinks prints a login link, and another for each line of standard input.
func printLinks(d *dashboard.Dashboard, at net.Addr) {
	// With this, reading the terminal from a background job fails instead of stopping the process.
	signal.Ignore(syscall.SIGTTIN)
	fmt.Println(d.Link(at))
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		fmt.Println(d.Link(at))
	}
}
