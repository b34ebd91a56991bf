package main

import (
	"errors"
	"fmt"
	"os/user"
	"slices"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/exeat/exeat/internal/admin/socket"
	"github.com/exeat/exeat/internal/admin/view"
	"github.com/exeat/exeat/internal/gateway"
	"github.com/exeat/exeat/internal/gateway/core"
	"github.com/exeat/exeat/internal/statefile"
	"github.com/exeat/exeat/internal/task/manager"
)

// addRevoking adds the flags of a command that revokes the leases of processes that have died.
func addRevoking(cmd *cobra.Command, o *core.Options) {
	const usage = "record the revocation of leases that crashed gateways have left in `FILE` " +
		"(default audit.jsonl in the state directory)"
	cmd.Flags().StringVar(&o.Audit, "audit", "", usage)
	addVault(cmd, &o.Vault)
	checkUpstream := addUpstreamFlags(cmd, o)
	addPreRun(cmd, func(cmd *cobra.Command) error {
		// A faulty variable must not keep tasks from being stopped.
		if err := checkUpstream(cmd); err != nil {
			printNotice(err.Error())
		}
		return nil
	})
	o.Notify = printNotice
}

// switchToStateOwner makes root continue as the user who owns a state directory. Root then neither
// acts on that user's files with its own rights, nor leaves files that the gateway cannot write.
func switchToStateOwner(state string) error {
	uid, gid, isForeign := statefile.ForeignOwner(state)
	if !isForeign {
		return nil
	}
	err := syscall.Setgroups(groupsOf(uid))
	if err == nil {
		err = syscall.Setgid(gid)
	}
	if err == nil {
		err = syscall.Setuid(uid)
	}
	if err != nil {
		return fmt.Errorf("cannot become user %d, who owns %s: %w; run this as that user", uid, state, err)
	}
	return nil
}

// groupsOf returns a user's groups. If they cannot be looked up it returns none, which grants the least.
func groupsOf(uid int) []int {
	account, err := user.LookupId(strconv.Itoa(uid))
	if err != nil {
		return nil
	}
	ids, _ := account.GroupIds()
	var groups []int
	for _, id := range ids {
		if gid, err := strconv.Atoi(id); err == nil {
			groups = append(groups, gid)
		}
	}
	return groups
}

// revokeAfterKill revokes the leases that dead processes have left, and describes those that it could not.
func revokeAfterKill(o core.Options) (problems []string) {
	if err := switchToStateOwner(o.State); err != nil {
		return []string{"some leases of processes that have died may not be revoked: " + err.Error()}
	}
	recoverAudit(o.State)
	return gateway.RevokeAbandoned(o).Problems
}

// endLocally completes exeat task end for a task whose gateway is not running: it ends the task in
// the store, and revokes the leases that dead processes have left. Found and callErr are the result
// of asking the running gateways.
func endLocally(o core.Options, id string, found bool, callErr error) error {
	by := socket.Account()
	if err := switchToStateOwner(o.State); err != nil && !found {
		return errors.Join(callErr, err)
	}
	var storeErr error
	if !found {
		found, storeErr = manager.EndStored(o.State, id, by)
		if found {
			callErr = nil
			printNotice("the task's gateway is down, and records the end when it starts again")
		}
	}
	revoked := gateway.RevokeAbandoned(o)
	taskProblems, hadLeases := revoked.Tasks[id]
	if hadLeases && !found {
		callErr = nil
	}
	err := errors.Join(callErr, storeErr)
	for _, problem := range revoked.Problems {
		if slices.Contains(taskProblems, problem) {
			err = errors.Join(err, errors.New(view.Line(problem)))
		} else {
			printNotice(view.Line(problem))
		}
	}
	return err
}
