package task

import (
	"context"
	"errors"
	"fmt"
	"net"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/signing"
	"github.com/exeat/exeat/rules"
)

// HasSigning reports whether the task's own policy has a key for signing commits.
func (t *Task) HasSigning() bool {
	_, ok := t.Policy().SigningKey()
	return ok
}

// HasExportedEnv reports whether the task's sandbox takes its variables from the gateway's own export.
func (t *Task) HasExportedEnv() bool { return t.config.ExportedEnv != nil }

// AddSigning adds to a setup what git needs to sign through a socket in dir, if the task has a key for that.
func (t *Task) AddSigning(setup *rules.Setup, dir string) error {
	if !t.HasSigning() {
		return nil
	}
	signer, err := t.broker.SigningKey(t.ctx)
	if err != nil {
		return fmt.Errorf("the key for signing: %w", err)
	}
	signing.AddTo(setup, signer.PublicKey(), dir)
	return nil
}

// OpenSigning opens the socket of [Config.ListenSigning], and serves it until the task ends. It does nothing if the
// task has no key for signing, has no place for a socket, or has opened it before.
func (t *Task) OpenSigning() error {
	if t.config.ListenSigning == nil || !t.HasSigning() || t.isSigningOpen.Swap(true) {
		return nil
	}
	l, err := t.config.ListenSigning()
	if err != nil {
		t.isSigningOpen.Store(false)
		return fmt.Errorf("cannot make the socket for signing: %w", err)
	}
	t.ServeSigning(l)
	return nil
}

// ServeSigning answers the sandbox's signing socket in the background, and closes it when the task is stopped.
func (t *Task) ServeSigning(l net.Listener) {
	t.Go(func() { signing.Serve(t.ctx, l, signingTask{t}) })
}

// A signingTask implements [signing.Task].
type signingTask struct{ *Task }

// check returns a refusal unless the task may sign now, and can record that.
func (t signingTask) check() error {
	if err := t.checkMayServe(); err != nil {
		return err
	}
	if err := t.Policy().CheckSignature(); err != nil {
		return err
	}
	if err := t.recorder.log.CheckShare(); err != nil {
		return unrecorded(err)
	}
	return nil
}

func (t signingTask) Key(ctx context.Context) (ssh.Signer, error) {
	if err := t.check(); err != nil {
		return nil, err
	}
	return t.broker.SigningKey(ctx)
}

// Record checks again, since an agent may have waited a minute for its user.
func (t signingTask) Record(s signing.Signature) error {
	if err := t.check(); err != nil {
		return err
	}
	r := signatureRecord(rules.Verdict{Action: rules.Allow})
	r.Signed = s.Hash
	r.Fingerprint = s.Key
	if err := t.recorder.write(r); err != nil {
		return unrecorded(err)
	}
	if t.config.Activity != nil {
		t.config.Activity.AddSignature(s.Key)
	}
	return nil
}

func (t signingTask) Refuse(why error) {
	if stopped := t.checkRunning(); stopped != nil {
		why = stopped
	}
	v := rules.Refuse(rules.CredentialUnavailable, why.Error(), "")
	if refusal, ok := errors.AsType[*rules.Refusal](why); ok {
		v = rules.Refuse(refusal.Reason, refusal.Message, "")
	}
	var none rules.Request
	t.countRefusal(&none, &v)
	t.recorder.report(new(signatureRecord(v)), &none)
}

func signatureRecord(v rules.Verdict) audit.Record {
	r := audit.Record{ID: audit.NewID(), Kind: audit.Signature, Credential: broker.SigningCredential, Typed: true}
	r.SetVerdict(v)
	return r
}
