package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/internal/admin/socket"
	"github.com/exeat/exeat/internal/admin/view"
	"github.com/exeat/exeat/internal/gateway"
	"github.com/exeat/exeat/internal/gateway/core"
	"github.com/exeat/exeat/internal/login"
)

func newLogout() *cobra.Command {
	var o core.Options
	cmd := &cobra.Command{
		Use:   "logout [NAME]",
		Short: "Forget a stored login, and revoke its tokens",
		Long: `Forget a login that a client has made under exeat run, and revoke its tokens at the provider.
Running tasks stop using it with their next request. Without NAME, list the stored logins.`,
		Example: "  exeat logout\n  exeat logout claude",
		Args:    cobra.MaximumNArgs(1),
		RunE:    action(func(cmd *cobra.Command, args []string) error { return logOut(cmd.Context(), o, args) }),
	}
	addState(cmd, &o.State)
	addUpstream(cmd, &o)
	cmd.Flags().StringVar(&o.Audit, "audit", "",
		"record the logout in `FILE` (default audit.jsonl in the state directory)")
	bindVariables(cmd.Flags())
	return cmd
}

func logOut(ctx context.Context, o core.Options, args []string) error {
	by := socket.Account()
	if err := switchToStateOwner(o.State); err != nil {
		return err
	}
	names, err := login.Names(o.State)
	if err != nil {
		return err
	}
	stored := "no login is stored in " + o.State
	if len(names) > 0 {
		stored = "the stored logins are: " + strings.Join(names, ", ")
	}
	if len(args) == 0 {
		_, err := fmt.Println(view.Line(stored))
		return err
	}
	name := args[0]
	if !slices.Contains(names, name) {
		return errors.New(view.Line(fmt.Sprintf("there is no login called %q; %s", name, stored)))
	}
	logout, err := gateway.Logout(ctx, o, name, by)
	switch {
	case err != nil:
		return err
	case logout.IsPending:
		const format = "login %s has ended, but is not revoked yet: %w; try again with: exeat logout %[1]s"
		return fmt.Errorf(format, name, logout.NotRevoked)
	case logout.NotRevoked != nil:
		const format = "forgot login %s, but did not revoke it: %v; withdraw it in your account at the provider\n"
		_, err = fmt.Printf(format, name, logout.NotRevoked)
	default:
		_, err = fmt.Printf("forgot login %s, and revoked it\n", name)
	}
	return err
}
