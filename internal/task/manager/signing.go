package manager

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/sandboxenv"
	"github.com/exeat/exeat/internal/signing"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/rules"
)

// This file gives the tasks of a serving gateway their sockets for signing commits. Whoever can connect to one
// can sign, so a task gets one only where the gateway can keep everybody but its sandbox out.

// signingListener returns the [task.Config.ListenSigning] for a launch. It is nil if there is no place for a socket.
func (l *Launcher) signingListener(launch Launch, attachment Attachment) func() (net.Listener, error) {
	stored := launch.Row.Sandbox
	switch {
	case launch.Row.Gateway != l.Gateway:
		return nil
	case stored.AutoTask && l.IsSidecar:
		return func() (net.Listener, error) {
			socket, err := sandboxenv.ListenSigning(l.Exporter.Dir(), "", 0o666)
			if err != nil {
				return nil, err
			}
			return signing.OnlyFromHere(socket)
		}
	case stored.Export == "" || stored.Interface != "" || stored.Source.IsValid():
		return nil
	}
	return func() (net.Listener, error) {
		// A new task's caller has yet to fill the directory.
		mark := stored.Mark
		if !launch.Restore {
			mark = ""
			if err := os.MkdirAll(stored.Export, 0o755); err != nil {
				return nil, err
			}
		}
		if stored.NetNS == "" {
			// The socket is for the same user as the file with the task's token.
			return sandboxenv.ListenSigning(stored.Export, mark, 0o600)
		}
		socket, err := sandboxenv.ListenSigning(stored.Export, mark, 0o666)
		if err != nil {
			return nil, err
		}
		return signing.OnlyFrom(socket, attachment.NamespaceCookie)
	}
}

// openSigning opens the socket of a task that has started. A new task that needs one and cannot have it is an
// error. A restored task goes on without, and so does a replica, since its socket is at another gateway.
func (l *Launcher) openSigning(t *task.Task, launch Launch) error {
	if !launch.Restore && t.HasSigning() && launch.listenSigning == nil {
		return api.Conflict("the policy has signing, which needs a socket that only this sandbox can use; " +
			"start the task on the gateway's machine with --export DIR, and with no --interface or --source")
	}
	err := t.OpenSigning()
	if err != nil && launch.Restore {
		l.Notify(fmt.Sprintf("task %s cannot sign: %v", t.ID(), err))
		return nil
	}
	if err != nil {
		return api.Conflict("%s; give --export a directory that the gateway can write", err)
	}
	return nil
}

// openSidecarSigning opens the socket of the sidecar's own task after a reload, and returns any warning. No other
// task's sandbox gets new variables, so no other has a use for a new socket.
func (l *Launcher) openSidecarSigning() (warnings []string) {
	for _, t := range l.Tasks.Tasks() {
		if !t.HasExportedEnv() {
			continue
		}
		if err := t.OpenSigning(); err != nil {
			warnings = append(warnings, fmt.Sprintf("warning: task %s cannot sign: %v", t.ID(), err))
		}
	}
	return warnings
}

// autoSigningKey returns the public key with which the tasks of the default policy sign, or nil if they do not.
func (l *Launcher) autoSigningKey(policy *rules.Policy, secrets *broker.Broker) (ssh.PublicKey, error) {
	if _, ok := policy.SigningKey(); !ok {
		return nil, nil
	}
	if !l.IsSidecar {
		return nil, errors.New("--default-policy: the policy has signing, which needs a socket for each sandbox, " +
			"and a router's sandboxes share one directory; remove signing, or use --mode sidecar")
	}
	signer, err := secrets.SigningKey(context.Background())
	if err != nil {
		return nil, fmt.Errorf("--default-policy: the key for signing: %w", err)
	}
	return signer.PublicKey(), nil
}
