package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/client"
	"github.com/exeat/exeat/internal/gateway/core"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/rules"
)

// This file has the flags that several commands share. The help sorts flags by name, so the
// text of each must make sense by itself.

func addJSON(cmd *cobra.Command, asJSON *bool) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print the result as JSON")
}

// addState adds --state, and has cmd fill in its default before it runs.
func addState(cmd *cobra.Command, state *string) {
	cmd.Flags().StringVar(state, "state", "",
		"use `DIR` as the state directory, which holds the CA, the store, the admin sockets "+
			"and the default audit log (default $XDG_STATE_HOME/exeat)")
	addPreRun(cmd, func(cmd *cobra.Command) error {
		if *state != "" {
			return nil
		}
		userState, err := core.DefaultState()
		// The service has no logins.
		isUsersOwn := cmd.Name() == "run" || cmd.Name() == "serve" || cmd.Name() == "logout"
		if !isUsersOwn && prefersServiceState(cmd.Context(), userState) {
			*state = serviceState
			return nil
		}
		*state = userState
		return err
	})
}

// addPreRun has cmd call step before it runs, after the steps that it has already.
func addPreRun(cmd *cobra.Command, step func(*cobra.Command) error) {
	earlier := cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		var err error
		if earlier != nil {
			err = earlier(cmd, args)
		}
		return errors.Join(err, step(cmd))
	}
}

// serviceState is the state directory of the systemd service in deploy/vm.
const serviceState = "/var/lib/exeat"

// prefersServiceState reports whether a command should use serviceState. That lets
// "sudo exeat kill" reach the service, unless root is running a gateway of its own.
func prefersServiceState(ctx context.Context, userState string) bool {
	if _, err := os.Stat(serviceState + "/store.key"); err != nil || os.Geteuid() != 0 {
		return false
	}
	// A gateway that fails to answer counts as not running.
	running, _ := client.Client{State: userState}.Status(ctx)
	if len(running) > 0 {
		printNotice("this is for root's own gateways; for the service, pass --state " + serviceState)
	}
	return len(running) == 0
}

// addGateway adds the flags that run and serve share.
func addGateway(cmd *cobra.Command, o *core.Options) {
	o.Version = version()
	o.Notify = printNotice

	flags := cmd.Flags()
	flags.StringVar(&o.Audit, "audit", "",
		"append audit records to `FILE` (default audit.jsonl in the state directory)")
	addAuditMaxSize(cmd, &o.AuditMaxSize)
	addAuditQuota(cmd, &o.AuditQuota)
	addState(cmd, &o.State)
	addTrustDir(cmd, &o.TrustDir)
	addPublicNets(cmd, &o.PublicNets)
	addUpstream(cmd, o)
	addVault(cmd, &o.Vault)
	flags.StringVar(&o.Access, "access", "", "read the approvers and other callers of the admin API from `FILE`")
	flags.Func("approval-timeout",
		"wait up to `DURATION` for an approval, and keep the decision for as long again (default 10m)",
		durationFlag(&o.ApprovalTimeout))
	flags.StringVar(&o.Webhook, "webhook", "",
		"post approvals and alerts to `URL`, signed with the secret in EXEAT_WEBHOOK_SECRET")
	flags.StringVar(&o.WebhookSecretFile, "webhook-secret-file", "",
		"read the secret that signs calls of --webhook from `FILE`")

	earlier := cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		var err error
		if o.Webhook == "" && o.WebhookSecretFile != "" {
			err = errors.New("--webhook-secret-file has no effect without --webhook")
		}
		return errors.Join(err, o.Vault.Check(), earlier(cmd, args))
	}
}

// addUpstream adds the flags for an upstream proxy.
func addUpstream(cmd *cobra.Command, o *core.Options) { addPreRun(cmd, addUpstreamFlags(cmd, o)) }

// addUpstreamFlags returns the step that checks the flags, and completes o.
func addUpstreamFlags(cmd *cobra.Command, o *core.Options) func(*cobra.Command) error {
	flags := cmd.Flags()
	// The URL is parsed later, since an error from a flag would quote its password.
	upstream := flags.String("upstream-proxy", "",
		"connect to origins, Vault and other servers through the HTTP proxy at `URL`, which may have USER:PASSWORD@")
	flags.StringVar(&o.Bypass, "upstream-bypass", "",
		"connect directly, not through --upstream-proxy, to the hosts in `LIST`, which is written like NO_PROXY")
	flags.StringArrayVar(&o.UpstreamCAs, "upstream-ca", nil,
		"verify origins and other servers with the CA certificates in `FILE` as well as the system's; repeatable")

	return func(*cobra.Command) (err error) {
		if *upstream != "" {
			o.Upstream, err = core.ParseUpstream(*upstream)
		} else if o.Bypass != "" {
			err = errors.New("--upstream-bypass has no effect without --upstream-proxy")
		}
		return err
	}
}

func addPublicNets(cmd *cobra.Command, networks *[]netip.Prefix) {
	const usage = "treat addresses in the range `CIDR` as public, so that any allowed host may resolve to them; " +
		"repeatable"
	cmd.Flags().Func("public-net", usage, func(list string) error {
		for word := range strings.SplitSeq(list, ",") {
			network, err := rules.ParseNetwork(strings.TrimSpace(word))
			if err != nil {
				return err
			}
			*networks = append(*networks, network)
		}
		return nil
	})
}

func addAllow(cmd *cobra.Command, allow *[]string) {
	cmd.Flags().StringArrayVar(allow, "allow", nil,
		"add `RULE` to the policy: the name of a preset, a host to read from, or 'METHODS HOST/PATH'; repeatable")
}

// addParams adds the parts of a task's identity that a policy can refer to.
func addParams(cmd *cobra.Command, id *task.Identity) {
	flags := cmd.Flags()
	flags.StringVar(&id.ID, "id", "", "give the task this `ID`, which the policy can use as ${task}")
	flags.StringVar(&id.Agent, "agent", "", "give the agent this `NAME`, which the policy can use as ${agent}")
	flags.StringVar(&id.User, "user", "", "act for the user `NAME`, which the policy can use as ${user}")
	flags.Func("param", "set a parameter of the policy, as `KEY=VALUE`; repeatable", keyValueFlag(&id.Params))
}

// addIdentity adds all flags that describe a new task.
func addIdentity(cmd *cobra.Command, id *task.Identity, ttl *time.Duration) {
	addParams(cmd, id)
	flags := cmd.Flags()
	flags.StringVar(&id.Trace, "trace", "", "put the trace `ID` into each of the task's audit records")
	flags.StringVar(&id.Parent, "parent", "",
		"make this a child of the running task `ID`: it stays within that task's policy and budget, and ends with it")
	flags.Func("label", "put `KEY=VALUE` into each of the task's audit records; repeatable", keyValueFlag(&id.Labels))
	flags.Func("ttl", "end the task after `DURATION`, such as 90s or 2h", durationFlag(ttl))
}

// durationFlag returns the parser of a flag that takes a positive duration.
func durationFlag(into *time.Duration) func(string) error {
	return func(text string) error {
		duration, err := time.ParseDuration(text)
		if err != nil || duration <= 0 {
			return errors.New("write a duration above zero with its unit, such as 90s or 2h")
		}
		*into = duration
		return nil
	}
}

// keyValueFlag returns the parser of a repeatable flag that takes KEY=VALUE.
func keyValueFlag(into *map[string]string) func(string) error {
	return func(pair string) error {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || key == "" {
			return errors.New("write KEY=VALUE")
		}
		if earlier, given := (*into)[key]; given && earlier != value {
			return fmt.Errorf("%q already has another value", key)
		}
		if *into == nil {
			*into = map[string]string{}
		}
		(*into)[key] = value
		return nil
	}
}

// parsePort reads a TCP port from 1 to 65535.
func parsePort(text string) (port uint16, ok bool) {
	number, err := strconv.ParseUint(text, 10, 16)
	return uint16(number), err == nil && number != 0
}
