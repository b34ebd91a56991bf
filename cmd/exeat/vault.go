package main

import (
	"github.com/spf13/cobra"

	"github.com/exeat/exeat/broker"
)

// addVault has no flag for a secret, since any user can read a command line.
func addVault(cmd *cobra.Command, login *broker.VaultLogin) {
	flags := cmd.Flags()
	flags.StringVar(&login.Method, "vault-auth", "", "log in to Vault by `METHOD`: token (default), approle, kubernetes or jwt")
	flags.StringVar(&login.Role, "vault-role", "", "log in as `ROLE`; for approle, the role ID")
	flags.StringVar(&login.Mount, "vault-mount", "", "find the method at auth/`PATH` (default its name)")
	flags.StringVar(&login.SecretFile, "vault-secret-file", "", "read the token, secret ID or JWT from `FILE`, in place of VAULT_TOKEN or EXEAT_VAULT_SECRET")
	flags.StringVar(&login.TokenRole, "vault-token-role", "", "make each task's Vault token with the token role `NAME`")
	flags.BoolVar(&login.UserAlias, "vault-user-alias", false, "give that token the task's user as its entity alias")
	flags.Func("vault-task-ttl", "let that token live for `DURATION` after its last renewal (default 5m)", duration(&login.TaskTTL))
}
